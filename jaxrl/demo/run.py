"""The demo's work: train, save, log, estimate, and simulate the truth."""

from __future__ import annotations

import json
import math
import time
from pathlib import Path
from typing import Any

import jax
from rich import progress
from rich.console import Console

from jaxrl import suite
from jaxrl._core import files
from jaxrl.agents import PPO
from jaxrl.batch.rollouts import rollout
from jaxrl.checkpoints import policy_folder, save_policy
from jaxrl.control import Environment
from jaxrl.demo import estimates, report
from jaxrl.policies import MLPPolicy

_EPISODE_STEPS = 1000
_TEST_EPISODES = 100


def run(out: Path, overwrite: bool, steps: int, seed: int, console: Console) -> dict[str, Any]:
    """Writes the demo's three outputs in `out`, and returns the summary."""
    start = time.perf_counter()
    _claim(out, overwrite)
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
        test = rollout(env, policy, test_key, _TEST_EPISODES, _EPISODE_STEPS, deterministic=True)
        estimated = estimates.run(env, policy, estimate_key, bar)

    mean, error = estimates.mean_return(test)
    summary |= {
        "engine": env.physics.engine,
        "return": mean,
        "return_standard_error": error,
        "episodes": _TEST_EPISODES,
        **training,
        **estimated,
        "diverged": training["diverged"] + int(test["diverged"].sum()) + estimated["diverged"],
    }
    save_policy(out / report.POLICY, policy, task=summary["task"], overwrite=overwrite)
    with files.drafting(out / report.PICTURE, overwrite) as draft:
        report.plot(summary, draft)
    summary["seconds"] = round(time.perf_counter() - start, 1)
    with files.drafting(out / report.SUMMARY, overwrite) as draft:
        draft.write_text(json.dumps(summary, indent=2) + "\n", "utf-8")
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


def _claim(out: Path, overwrite: bool) -> None:
    """Makes sure, before any work, that the outputs can be written."""
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out} is a file. --out takes a folder.")
    names = (report.POLICY, report.PICTURE, report.SUMMARY)
    if (taken := [name for name in names if (out / name).exists()]) and not overwrite:
        raise FileExistsError(f"{out} holds {', '.join(taken)}. Pass --overwrite to replace that.")
    policy_folder.check_free(out / report.POLICY, overwrite)
    out.mkdir(parents=True, exist_ok=True)
