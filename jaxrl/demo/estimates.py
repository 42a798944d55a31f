"""The demo's second half: estimates of several policies from one's logs, and the truth."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from rich import progress

from jaxrl import ope
from jaxrl.batch import SampleBatch
from jaxrl.batch.rollouts import rollout
from jaxrl.cli.ope.verdicts import LEAST_ESS, MOST_NOVELTY
from jaxrl.control import Environment
from jaxrl.distributions import Distribution
from jaxrl.policies import MLPPolicy, Policy

# A weight is a product over steps, so its variance grows exponentially with the horizon and with
# the distance from the logging policy. Four targets are near enough; the ends are not.
_HORIZON = 100
_LOGGED_EPISODES = 4096
_LOGGING_SKILL = 0.5
_TARGET_SKILLS = (0.0, 0.47, 0.485, 0.515, 0.53, 1.0)

# Smaller than the defaults, which suit longer episodes of larger bodies.
_DYNAMICS = ope.DynamicsEnsemble(hidden_sizes=(64, 64), num_updates=2000, num_members=3)
_Q = ope.FittedQ(num_folds=1)

_Figures = dict[str, Any]


class Apprentice(Policy):
    """Acts at random with a `skill` of 0, as `master` does with 1, and in between otherwise."""

    master: MLPPolicy
    skill: float

    def distribution(self, observation: Any) -> Distribution:
        expert: Any = self.master.distribution(observation)
        return expert.replace(loc=self.skill * expert.loc, scale=expert.scale**self.skill)


def run(
    env: Environment, master: MLPPolicy, key: jax.Array, bar: progress.Progress
) -> dict[str, Any]:
    """This half's part of the summary, with a row of `estimates` for each target policy."""
    task = bar.add_task("Estimating", total=3 * len(_TARGET_SKILLS), note="")
    log_key, fit_key, *truth_keys = jax.random.split(key, 2 + len(_TARGET_SKILLS))
    logs = rollout(env, Apprentice(master, _LOGGING_SKILL), log_key, _LOGGED_EPISODES, _HORIZON)
    targets = [Apprentice(master, skill) for skill in _TARGET_SKILLS]

    def track(figures: Iterator[_Figures]) -> list[_Figures]:
        done = []
        for row in figures:
            done.append(row)
            bar.advance(task)
        return done

    # Most of the time goes on compiling, which leaves a core free.
    with ThreadPoolExecutor(1) as pool:
        by_dynamics = pool.submit(track, _by_dynamics(targets, logs, fit_key))
        by_weights = pool.submit(track, _by_weights(targets, logs))
        by_q = track(_by_q(targets, logs, fit_key))
    rows, diverged = [], int(logs["diverged"].sum())
    for number, (target, truth_key) in enumerate(zip(targets, truth_keys, strict=True)):
        simulated = rollout(env, target, truth_key, _LOGGED_EPISODES, _HORIZON)
        diverged += int(simulated["diverged"].sum())
        truth, error = mean_return(simulated)
        row = {"skill": target.skill, "true": truth, "true_standard_error": error}
        row |= by_weights.result()[number] | by_q[number] | by_dynamics.result()[number]
        rows.append(row | {"untrusted": _untrusted(row)})
    return {
        "horizon": _HORIZON,
        "logged_episodes": _LOGGED_EPISODES,
        "logging_skill": _LOGGING_SKILL,
        "trusted_ess": LEAST_ESS,
        "estimates": rows,
        "diverged": diverged,
    }


def mean_return(batch: SampleBatch) -> tuple[float, float]:
    """The mean return of each environment's first episode, and its standard error."""
    is_first = batch["eps_id"] == batch["eps_id"][:, :1]
    returns = np.sum(np.asarray(batch["rewards"], float), axis=1, where=np.asarray(is_first))
    return float(returns.mean()), float(returns.std(ddof=1) / math.sqrt(len(returns)))


def _by_weights(targets: list[Apprentice], logs: SampleBatch) -> Iterator[_Figures]:
    for target in targets:
        plain = ope.ImportanceSampling(target, 1.0, num_resamples=0).estimate(logs)
        weighted = ope.WeightedImportanceSampling(target, 1.0, num_resamples=0).estimate(logs)
        yield {"is": _value(plain), "wis": _value(weighted), "ess": float(weighted["ess"])}


def _by_q(targets: list[Apprentice], logs: SampleBatch, key: jax.Array) -> Iterator[_Figures]:
    for target in targets:
        direct, metrics = ope.DirectMethod(target, 1.0, _Q, num_resamples=0).train(logs, key)
        robust = ope.WeightedDoublyRobust(
            target, 1.0, direct.q_model, num_resamples=0, num_action_samples=2
        )
        values = {"wdr": _value(robust.estimate(logs)), "fqe": _value(direct.estimate(logs))}
        yield values | {"converged": bool(metrics["converged"])}


def _by_dynamics(
    targets: list[Apprentice], logs: SampleBatch, key: jax.Array
) -> Iterator[_Figures]:
    estimator, _ = ope.ModelBased(targets[0], 1.0, _DYNAMICS, num_resamples=0).train(logs, key)
    for target in targets:
        results = estimator.replace(policy=target).estimate(logs)
        yield {"model": _value(results), "novelty": float(results["novelty"])}


def _value(results: dict[str, jax.Array]) -> float:
    return float(results["v_target"])


def _untrusted(row: _Figures) -> list[str]:
    trusted = dict.fromkeys(("is", "wis", "wdr"), row["ess"] >= LEAST_ESS)
    is_covered = row["novelty"] <= MOST_NOVELTY
    trusted |= {"fqe": is_covered and row["converged"], "model": is_covered}
    return [name for name in trusted if not trusted[name]]
