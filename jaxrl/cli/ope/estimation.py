"""Runs each estimator on each policy, and trains each model no more often than it must."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from rich import progress
from rich.console import Console

from jaxrl import ope
from jaxrl._core import memory, messages
from jaxrl.cli.ope.inputs import Study
from jaxrl.ope.learning import ROUNDS
from jaxrl.policies import Policy

METHODS = {
    "wdr": "weighted doubly robust",
    "wis": "weighted importance sampling",
    "dr": "doubly robust",
    "is": "importance sampling",
    "model": "model-based",
    "fqe": "fitted Q evaluation",
}
"""From the most to the least preferred, among those that can be trusted."""

WITH_WEIGHTS = ("wdr", "wis", "dr", "is")
_WITH_Q = {"wdr", "dr", "fqe"}


@dataclasses.dataclass(frozen=True)
class Results:
    """What the estimators say.

    Attributes:
      figures: by policy and method, the results of `estimate`, with those of `train` for "fqe".
      wrong_ratios: the mean probability ratio of one step, of each policy for which it is not 1.
      left_out: why the estimators with weights could not run, if they were asked for.
    """

    figures: dict[str, dict[str, dict[str, Any]]]
    wrong_ratios: dict[str, float]
    left_out: str | None


def choose(names: Sequence[str] | None) -> list[str]:
    wanted = [part.strip().lower() for name in names or METHODS for part in name.split(",")]
    for name in wanted:
        if name not in METHODS:
            raise ValueError(messages.unknown("estimator", name, METHODS))
    return [name for name in METHODS if name in wanted]


def run(
    study: Study, methods: Sequence[str], updates: int | None, seed: int, console: Console
) -> Results:
    ratios: dict[str, float] = {}
    left_out = None
    if set(methods) & set(WITH_WEIGHTS):
        if study.has_probabilities and not study.deterministic:
            ratios = dict(_wrong_ratios(study))
        left_out = _why_no_weights(study, ratios)
    if left_out and not (methods := [name for name in methods if name not in WITH_WEIGHTS]):
        raise ValueError(f"{left_out} Use --estimator model or --estimator fqe.")
    batch, (train_key, key) = study.batch, jax.random.split(jax.random.key(seed))
    budget: dict[str, Any] = {} if updates is None else {"num_updates": updates}
    if updates:  # the numbers of a round's rows are drawn at once
        rows = updates // ROUNDS * ope.FittedQ().batch_size
        memory.check({f"the minibatches of --updates {updates:,}": 4 * rows}, memory.of_device())
    first = next(iter(study.policies.values()))

    def make(kind: Any, policy: Policy, **options: Any) -> Any:
        return kind(policy, study.gamma, deterministic=study.deterministic, **options)

    def train(what: str, estimator: Any) -> Any:
        bar.update(work, description=f"Fitting {what}")
        return jax.block_until_ready(estimator.train(batch, train_key))

    columns = (
        progress.SpinnerColumn(),
        *progress.Progress.get_default_columns()[:2],
        progress.TimeElapsedColumn(),
    )
    figures, behavior, model, q_model = {}, None, None, None
    with progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        work = bar.add_task("", total=len(study.policies))
        if set(methods) & set(WITH_WEIGHTS) and not study.has_probabilities:
            untrained = make(ope.ImportanceSampling, first, behavior=ope.FittedBehavior(**budget))
            behavior = train("the logging policy", untrained)[0].behavior
        if "model" in methods:
            untrained = make(ope.ModelBased, first, model=ope.DynamicsEnsemble(**budget))
            model = train("the dynamics", untrained)[0].model
        for name, policy in study.policies.items():
            if _WITH_Q.intersection(methods):
                fitted_q = ope.FittedQ(num_folds=min(2, len(study.lengths)), **budget)
                direct, metrics = train("Q", make(ope.DirectMethod, policy, q_model=fitted_q))
                q_model = direct.q_model
            bar.update(work, description="Estimating")
            estimators = {
                "wdr": make(ope.WeightedDoublyRobust, policy, q_model=q_model, behavior=behavior),
                "wis": make(ope.WeightedImportanceSampling, policy, behavior=behavior),
                "dr": make(ope.DoublyRobust, policy, q_model=q_model, behavior=behavior),
                "is": make(ope.ImportanceSampling, policy, behavior=behavior),
                "model": make(ope.ModelBased, policy, model=model),
                "fqe": make(ope.DirectMethod, policy, q_model=q_model),
            }
            figures[name] = {x: estimators[x].estimate(batch, key) for x in methods}
            if "fqe" in methods:
                figures[name]["fqe"] |= metrics
            bar.advance(work)
    return Results(jax.tree.map(lambda x: x.tolist(), jax.device_get(figures)), ratios, left_out)


def _why_no_weights(study: Study, wrong_ratios: dict[str, float]) -> str | None:
    if study.deterministic:
        return "A policy's mode never repeats a logged continuous action, so it has no weights."
    if not study.has_probabilities:
        if isinstance(study.batch["actions"], dict):
            return "The logs have no probabilities, and no joint policy can be fitted to them."
        actions = np.asarray(study.batch["actions"]).reshape(study.batch.count, -1)
        for name, reader in study.policies.items():
            low, high = (np.ravel(x) for x in reader.policy.bounds or (-np.inf, np.inf))
            if np.any((actions < low) | (actions > high)):
                return (
                    f"The logs have no probabilities, and their actions go beyond the bounds of "
                    f"{name}, so no policy like it can be fitted to them."
                )
    # A density of 1 is also that of a uniform action between 0 and 1, whose ratios are sound.
    elif (
        len(wrong_ratios) == len(study.policies) and (share := np.mean(_logged(study) == 0)) > 0.01
    ):
        return (
            f"{share:.0%} of the logged actions have a probability of exactly 1, as those of a "
            "deterministic policy do, so there are no importance weights."
        )
    return None


def _wrong_ratios(study: Study) -> Iterator[tuple[str, float]]:
    log_likelihood, logged = jax.jit(ope.ImportanceSampling.action_log_likelihood), _logged(study)
    for name, policy in study.policies.items():
        new = log_likelihood(ope.ImportanceSampling(policy, study.gamma), study.batch)
        ratios = np.exp(np.minimum(np.asarray(new, float) - logged, 100))
        mean, error = np.nanmean(ratios), np.nanstd(ratios) / len(ratios) ** 0.5
        # A shortfall compounds over the steps, so this one would cost an episode's weight 1%.
        if abs(mean - 1) > max(4 * error, 0.01 / study.lengths.mean()):
            yield name, float(mean)


def _logged(study: Study) -> np.ndarray:
    if "action_logp" in study.batch:
        return np.asarray(study.batch["action_logp"], float)
    return np.log(np.asarray(study.batch["action_prob"], float))
