"""The demo's work: train, save, log, estimate, and simulate the truth."""

import json
import time
from pathlib import Path

import jax
from rich import progress
from rich.console import Console

from jaxrl import ope, suite
from jaxrl._core import files
from jaxrl._core.types import Json, Observation, StrPath
from jaxrl.agents import PPO
from jaxrl.batch.rollouts import rollout
from jaxrl.checkpoints import policy_folder, save_policy
from jaxrl.control import Environment
from jaxrl.demo import report
from jaxrl.distributions import Distribution
from jaxrl.ope.trust import LEAST_ESS
from jaxrl.policies import Policy
from jaxrl.training import Run, evaluate, train
from jaxrl.training.evaluation import mean_and_error

_TEST_EPISODES = 100
# A weight is a product over steps, so its variance grows exponentially with the horizon and with
# the distance from the logging policy. Four targets are near enough; the ends are not.
_HORIZON, _LOGGED_EPISODES = 100, 4096
_LOGGING_SKILL, _TARGET_SKILLS = 0.5, (0.0, 0.47, 0.485, 0.515, 0.53, 1.0)


class Blend(Policy):
    """Acts at random with a `skill` of 0, as `expert` does with 1, and in between otherwise."""

    expert: Policy
    skill: float

    def distribution(self, observation: Observation) -> Distribution:
        own = self.expert.distribution(observation)
        return own.replace(loc=self.skill * own.loc, scale=own.scale**self.skill)  # type: ignore[attr-defined]


def run(
    out: StrPath = "runs/demo",
    steps: int = 3_000_000,
    seed: int = 0,
    overwrite: bool = False,
    console: Console | None = None,
) -> Json:
    """Trains PPO on cartpole-swingup, and estimates the values of six policies from logs.

    Args:
      out: the folder for `policy`, `demo.png` and `summary.json`.
      steps: of the environment, to train for.
      seed: decides every figure.
      overwrite: whether to replace those three.
      console: shows the progress. Without one, nothing is printed.

    Returns:
      What `summary.json` holds.
    """
    start, out = time.perf_counter(), Path(out).expanduser()
    _claim(out, overwrite)
    estimate_key = jax.random.split(jax.random.key(seed), 3)[2]  # training takes the first two
    columns = "{task.description:<10}", progress.BarColumn(), progress.TaskProgressColumn()
    more = progress.TimeElapsedColumn(), "{task.fields[note]}"
    with progress.Progress(*columns, *more, console=console, disable=not console) as bar:
        compiling = bar.add_task("Compiling", total=None, note="cartpole-swingup")
        env = suite.load("cartpole", "swingup")
        bar.update(compiling, total=1, completed=1, note=f"{env.physics.engine} engine")
        policy, training = _train(env, steps, seed, bar)
        estimates, diverged = _estimate(env, policy, estimate_key, bar)

    summary = {"command": "demo", "task": "cartpole-swingup", "seed": seed, **training}
    summary |= {"engine": env.physics.engine, "episodes": _TEST_EPISODES, "trusted_ess": LEAST_ESS}
    summary |= {
        "horizon": _HORIZON,
        "logged_episodes": _LOGGED_EPISODES,
        "logging_skill": _LOGGING_SKILL,
    }
    summary |= estimates
    summary["diverged"] += diverged
    save_policy(out / report.POLICY, policy, task=summary["task"], overwrite=overwrite)
    with files.drafting(out / report.PICTURE, overwrite) as draft:
        report.plot(summary, draft)
    summary["seconds"] = round(time.perf_counter() - start, 1)
    with files.drafting(out / report.SUMMARY, overwrite) as draft:
        draft.write_text(json.dumps(summary, indent=2) + "\n", "utf-8")
    return summary


def _train(env: Environment, steps: int, seed: int, bar: progress.Progress) -> tuple[Policy, Json]:
    task, curve = bar.add_task("Training", total=steps, note=""), []

    def show(run: Run) -> None:
        bar.update(task, completed=run.steps)
        for row in (x for x in run.history[-1:] if x["episodes"]):
            curve.append({"steps": row["steps"], "return": row["episode_return"]})
            bar.update(task, note=f"return {row['episode_return']:.0f}")

    run = train(
        env, None, PPO(), steps, seed, callback=show, eval_every=steps, eval_episodes=_TEST_EPISODES
    )
    return run.policy, {
        "steps": run.steps,
        "curve": curve,
        "diverged": sum(row["diverged"] for row in run.history),
        "return": run.history[-1]["eval_return"],
        "return_standard_error": run.history[-1]["eval_standard_error"],
    }


def _estimate(
    env: Environment, expert: Policy, key: jax.Array, bar: progress.Progress
) -> tuple[Json, int]:
    """The decision, with a row for each target policy, and how many episodes diverged."""
    task = bar.add_task("Estimating", total=len(_TARGET_SKILLS), note="")
    log_key, fit_key, *truth_keys = jax.random.split(key, 2 + len(_TARGET_SKILLS))
    logs = rollout(env, Blend(expert, _LOGGING_SKILL), log_key, _LOGGED_EPISODES, _HORIZON)
    targets = {f"{skill:.1%}": Blend(expert, skill) for skill in _TARGET_SKILLS}
    comparison = ope.compare(
        logs,
        targets,
        1.0,
        list(report.ESTIMATORS),
        seed=int(jax.random.bits(fit_key) >> 1),
        progress=lambda _, done, total: bar.update(task, completed=done),
    )
    found = {row["policy"]: row for row in comparison.summary["policies"]}
    rows, diverged = [], int(logs["diverged"].sum())
    for (name, target), truth_key in zip(targets.items(), truth_keys, strict=True):
        simulated = evaluate(
            env, target, truth_key, _LOGGED_EPISODES, deterministic=False, steps=_HORIZON
        )
        diverged += int(simulated["diverged"].sum())
        own, (truth, error) = found[name]["estimates"], mean_and_error(simulated["returns"])
        row: Json = {"skill": target.skill, "true": truth, "true_standard_error": error}
        row |= {"rank": comparison.ranking.index(name) + 1, "by": found[name]["recommended"]}
        row |= {x: own[x]["v_target"] for x in own} | {"ess": own["wis"]["ess"]}
        row["intervals"] = {x: [own[x]["v_target_low"], own[x]["v_target_high"]] for x in own}
        row |= {"converged": own["fqe"]["converged"], "novelty": own["model"]["novelty"]}
        rows.append(row | {"untrusted": [x for x in own if not own[x]["trusted"]]})
    return {"decision": comparison.decision, "estimates": rows}, diverged


def _claim(out: Path, overwrite: bool) -> None:
    """Makes sure, before any work, that the outputs can be written."""
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out} is a file, and the demo writes a folder.")
    names = (report.POLICY, report.PICTURE, report.SUMMARY)
    if taken := ", ".join(name for name in names if (out / name).exists() and not overwrite):
        raise FileExistsError(f"{out} holds {taken}. Pass overwrite=True to replace it.")
    policy_folder.check_free(out / report.POLICY, overwrite)
    out.mkdir(parents=True, exist_ok=True)
