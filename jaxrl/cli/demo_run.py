"""The demo's work: train, save, log, estimate, and simulate the truth."""

from __future__ import annotations

import contextlib
import json
import math
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich import progress
from rich.console import Console

from jaxrl import ope, suite
from jaxrl.agents import PPO
from jaxrl.batch import SampleBatch
from jaxrl.cli import demo_report
from jaxrl.collect import rollout
from jaxrl.control import Environment
from jaxrl.distributions import Distribution
from jaxrl.io import save_policy
from jaxrl.policies import MLPPolicy, Policy

_EPISODE_STEPS = 1000
_TEST_EPISODES = 100

# A weight is a product over steps, so its variance grows exponentially with the horizon and with
# the distance from the logging policy. Four targets are near enough; the ends are not.
_HORIZON = 100
_LOGGED_EPISODES = 4096
_LOGGING_SKILL = 0.5
_TARGET_SKILLS = (0.0, 0.47, 0.485, 0.515, 0.53, 1.0)
_TRUSTED_ESS = 100


class Apprentice(Policy):
    """Acts at random with a `skill` of 0, as `master` does with 1, and in between otherwise."""

    master: MLPPolicy
    skill: float

    def distribution(self, observation: Any) -> Distribution:
        expert: Any = self.master.distribution(observation)
        return expert.replace(loc=self.skill * expert.loc, scale=expert.scale**self.skill)


def run(out: Path, steps: int, seed: int, console: Console) -> dict[str, Any]:
    """Writes the demo's three outputs in `out`, and returns the summary."""
    start = time.perf_counter()
    _claim(out, console)
    train_key, test_key, estimate_key = jax.random.split(jax.random.key(seed), 3)
    columns = (
        progress.TextColumn("{task.description:<10}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}"),
    )
    with progress.Progress(*columns, console=console) as bar:
        compiling = bar.add_task("Compiling", total=None, note="cartpole-swingup")
        env = suite.load("cartpole", "swingup")
        bar.update(compiling, total=1, completed=1, note=f"{env.physics.engine} engine")
        policy, training = _train(env, steps, train_key, bar)
        summary: dict[str, Any] = {"command": "demo", "task": "cartpole-swingup", "seed": seed}
        _write(out, summary)  # first, so that an interrupted demo can be run again
        save_policy(out / demo_report.POLICY, policy, task=summary["task"], overwrite=True)
        test = rollout(env, policy, test_key, _TEST_EPISODES, _EPISODE_STEPS, deterministic=True)
        estimates, diverged = _estimate(env, policy, estimate_key, bar)

    mean, error = _mean_return(test)
    summary |= {
        "engine": env.physics.engine,
        "return": mean,
        "return_standard_error": error,
        "episodes": _TEST_EPISODES,
        **training,
        "diverged": training["diverged"] + int(test["diverged"].sum()) + diverged,
        "horizon": _HORIZON,
        "logged_episodes": _LOGGED_EPISODES,
        "logging_skill": _LOGGING_SKILL,
        "trusted_ess": _TRUSTED_ESS,
        "estimates": estimates,
    }
    demo_report.plot(summary, out / demo_report.PICTURE)
    summary["seconds"] = round(time.perf_counter() - start, 1)
    _write(out, summary)
    return summary


def _train(
    env: Environment, steps: int, key: jax.Array, bar: progress.Progress
) -> tuple[MLPPolicy, dict[str, Any]]:
    ppo = PPO()
    per_iteration = ppo.num_envs * ppo.num_steps
    iterations = math.ceil(steps / per_iteration)
    task = bar.add_task("Training", total=iterations, note="")
    state, curve, diverged = ppo.init(env, key), [], 0
    for done in range(iterations):
        cooled = ppo.replace(learning_rate=ppo.learning_rate * (1 - done / iterations))
        state, metrics = cooled.step(env, state)
        diverged += int(metrics["diverged"])
        if metrics["episodes"]:
            latest = float(metrics["episode_return"])
            curve.append({"steps": (done + 1) * per_iteration, "return": latest})
            bar.update(task, note=f"return {latest:.0f}")
        bar.advance(task)
    return state.policy, {"steps": iterations * per_iteration, "curve": curve, "diverged": diverged}


def _estimate(
    env: Environment, master: MLPPolicy, key: jax.Array, bar: progress.Progress
) -> tuple[list[dict[str, Any]], int]:
    """A row for each target policy, and how many episodes diverged."""
    task = bar.add_task("Estimating", total=len(_TARGET_SKILLS), note="")
    log_key, *truth_keys = jax.random.split(key, 1 + len(_TARGET_SKILLS))
    logs = rollout(env, Apprentice(master, _LOGGING_SKILL), log_key, _LOGGED_EPISODES, _HORIZON)
    rows, diverged = [], int(logs["diverged"].sum())
    for skill, truth_key in zip(_TARGET_SKILLS, truth_keys, strict=True):
        target = Apprentice(master, skill)
        plain = ope.ImportanceSampling(target, gamma=1.0, num_resamples=0).estimate(logs)
        weighted = ope.WeightedImportanceSampling(target, gamma=1.0, num_resamples=0).estimate(logs)
        simulated = rollout(env, target, truth_key, _LOGGED_EPISODES, _HORIZON)
        diverged += int(simulated["diverged"].sum())
        truth, error = _mean_return(simulated)
        rows.append(
            {
                "skill": skill,
                "true": truth,
                "true_standard_error": error,
                "is": float(plain["v_target"]),
                "wis": float(weighted["v_target"]),
                "ess": float(weighted["ess"]),
                "trusted": bool(weighted["ess"] >= _TRUSTED_ESS),
            }
        )
        bar.advance(task)
    return rows, diverged


def _mean_return(batch: SampleBatch) -> tuple[float, float]:
    """The mean return of each environment's first episode, and its standard error."""
    is_first = batch["eps_id"] == batch["eps_id"][:, :1]
    returns = np.sum(np.asarray(batch["rewards"], float), axis=1, where=np.asarray(is_first))
    return float(returns.mean()), float(returns.std(ddof=1) / math.sqrt(len(returns)))


def _claim(out: Path, console: Console) -> None:
    """Makes sure, before any work, that only an earlier demo's files would be replaced."""
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out} is a file. --out takes a folder.")
    out.mkdir(parents=True, exist_ok=True)
    names = (demo_report.POLICY, demo_report.PICTURE, demo_report.SUMMARY)
    if not (taken := [name for name in names if (out / name).exists()]):
        return
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((out / demo_report.SUMMARY).read_bytes())["command"] == "demo":
            console.print(f"Replacing the earlier demo in {out}.", markup=False, soft_wrap=True)
            return
    raise FileExistsError(
        f"{out} already holds {', '.join(taken)}, and not from a demo. Choose another --out."
    )


def _write(out: Path, summary: dict[str, Any]) -> None:
    (out / demo_report.SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", "utf-8")
