"""Runs each estimator on each policy, and trains each model no more often than it must."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxrl import ope
from jaxrl._core import memory, messages
from jaxrl._core.types import Action, Json, Observation
from jaxrl.distributions import SquashedNormal
from jaxrl.ope.behavior import Fittable
from jaxrl.ope.comparison.inputs import LOGS, Problem
from jaxrl.ope.models import Metrics
from jaxrl.ope.networks import ROUNDS, NeuralModel
from jaxrl.policies import Policy

Factory = Callable[[Policy, float], ope.ReturnEstimator]
Estimators = Sequence[str | Factory] | Mapping[str, str | Factory]
Progress = Callable[[str, int, int], object]
Figures = dict[str, Json]  # what `estimate` gave for one policy, as Python's numbers

BUILT_IN: dict[str, tuple[Factory, str]] = {
    "wdr": (ope.WeightedDoublyRobust, "weighted doubly robust"),
    "wis": (ope.WeightedImportanceSampling, "weighted importance sampling"),
    "dr": (ope.DoublyRobust, "doubly robust"),
    "is": (ope.ImportanceSampling, "importance sampling"),
    "model": (ope.ModelBased, "model-based"),
    "fqe": (ope.DirectMethod, "fitted Q evaluation"),
}
"""From the most to the least preferred, among those that can be trusted."""


class Estimates(NamedTuple):
    figures: dict[str, dict[str, Figures]]  # by policy, with `LOGS` as one, and by estimator
    kinds: dict[str, type]  # the class of each estimator that ran
    wrong_ratios: dict[str, float]  # the mean ratio of one step, by policy, where it is not 1
    left_out: str | None  # why the estimators with weights could not run


def choose(wanted: Estimators | None) -> dict[str, Factory]:
    """By name: those with a built-in one's in order of preference, and then the others."""
    if not isinstance(wanted, Mapping):
        listed = [wanted] if isinstance(wanted, str) else BUILT_IN if wanted is None else wanted
        wanted = {x if isinstance(x, str) else getattr(x, "__name__", ""): x for x in listed}
    for name in (x for x in wanted.values() if isinstance(x, str) and x not in BUILT_IN):
        raise ValueError(messages.unknown("estimator", name, BUILT_IN))
    is_usable = [name and (isinstance(x, str) or callable(x)) for name, x in wanted.items()]
    if not is_usable or not all(is_usable):
        raise ValueError('Give estimators as in ["wis", Class] or {"name": function}.')
    names = [x for x in BUILT_IN if x in wanted] + [x for x in wanted if x not in BUILT_IN]
    return {k: BUILT_IN[x][0] if isinstance(x := wanted[k], str) else x for k in names}


def run(
    problem: Problem, makers: dict[str, Factory], updates: int | None, seed: int, progress: Progress
) -> Estimates:
    if updates:  # the numbers of a round's rows are drawn at once
        rows = updates // ROUNDS * ope.FittedQ().batch_size
        memory.check({f"the minibatches of {updates:,} updates": 4 * rows}, memory.of_device())
    first = next(iter(problem.policies.values()))
    kinds = {name: type(_make(x, first, problem)) for name, x in makers.items()}
    weighted = {name for name, kind in kinds.items() if issubclass(kind, ope.ImportanceEstimator)}
    ratios = dict(_wrong_ratios(problem)) if weighted else {}
    if left_out := _why_no_weights(problem, ratios) if weighted else None:
        kinds = {name: kind for name, kind in kinds.items() if name not in weighted}
    if not kinds:
        raise ValueError(f'{left_out} Use --estimator model or fqe (estimators=["model", "fqe"]).')
    train_key, key = jax.random.split(jax.random.key(seed))
    fits: dict[Hashable, tuple[ope.FittedModel, Metrics]] = {}

    def estimate(done: int, estimator: ope.ReturnEstimator) -> Figures:
        estimator.check(problem.batch)
        metrics: Metrics = {}
        for field, model in ((k, x) for k, x in estimator.models().items() if x.params is None):
            if updates is not None and isinstance(model, NeuralModel):
                model = model.replace(num_updates=updates)
            if isinstance(model, ope.FittedQ):
                model = model.replace(num_folds=min(model.num_folds, len(problem.lengths)))
            target, gamma = estimator.target_policy, estimator.gamma
            is_shared = isinstance(model, ope.DynamicsEnsemble | ope.FittedBehavior)
            leaves, options = jax.tree.flatten((model, is_shared or (done, target.epsilon, gamma)))
            if (same := (options, *(np.asarray(x).tobytes() for x in leaves))) not in fits:
                progress(f"Fitting {type(model).__name__}", done, len(problem.policies))
                fitted = model.train(problem.batch, target, gamma, train_key)
                fits[same] = jax.block_until_ready(fitted)
            estimator, metrics = estimator.replace(**{field: fits[same][0]}), fits[same][1]
        progress("Estimating", done, len(problem.policies))
        results = estimator.estimate(problem.batch, key, resamples=True)
        results |= metrics if isinstance(estimator, ope.DirectMethod) else {}
        unbounded = {"v_target_low": -math.inf, "v_target_high": math.inf}
        return dict(sorted((unbounded | {k: x.tolist() for k, x in results.items()}).items()))

    figures = {
        name: {x: estimate(done, _make(makers[x], policy, problem)) for x in kinds}
        for done, (name, policy) in enumerate(problem.policies.items())
    }
    progress("Done", len(figures), len(figures))
    logged = {k: _of_logs(x, problem.independent) for k, x in next(iter(figures.values())).items()}
    return Estimates(figures | {LOGS: logged}, kinds, ratios, left_out)


def _make(factory: Factory, policy: Policy, problem: Problem) -> ope.ReturnEstimator:
    estimator = factory(policy, problem.gamma)
    if not isinstance(estimator, ope.ReturnEstimator):
        raise TypeError(f"compare takes a ReturnEstimator, not a {type(estimator).__name__}.")
    if isinstance(estimator, ope.ImportanceEstimator) and "action_logp" not in problem.batch:
        estimator = estimator.replace(behavior=estimator.behavior or ope.FittedBehavior())
    return estimator.replace(deterministic=problem.deterministic, confidence=0.95)


def _of_logs(own: Figures, episodes: int) -> Figures:
    """The logs' own value, in the form of a policy's estimate."""
    reach = 1.96 * own["v_behavior_std"] / math.sqrt(episodes - 1) if episodes > 1 else math.inf
    value, resamples = own["v_behavior"], own.get("v_behavior_resamples")
    ends = {"v_target_low": value - reach, "v_target_high": value + reach}
    return {"v_target": value, "v_target_resamples": resamples, **ends}


def _why_no_weights(problem: Problem, wrong_ratios: dict[str, float]) -> str | None:
    if _is_continuous_mode(problem):
        return "A policy's mode never repeats a logged continuous action, so it has no weights."
    if "action_logp" in problem.batch:
        # A density of 1 is also that of a uniform action between 0 and 1, whose ratios are sound.
        share = np.mean(np.asarray(problem.batch["action_logp"]) == 0)
        if len(wrong_ratios) < len(problem.policies) or share <= 0.01:
            return None
        return (
            f"{share:.0%} of the logged actions have a probability of exactly 1, as those of a "
            "deterministic policy do, so there are no importance weights."
        )
    obs, start = jax.tree.map(lambda x: x[0], problem.batch["obs"]), "The logs lack probabilities"
    for name, policy in problem.policies.items():
        if not isinstance(like := policy.distribution(obs), Fittable):
            return f"{start}, and no {type(like).__name__} distribution can be fitted to them."
        actions = np.asarray(problem.batch["actions"]).reshape(problem.batch.count, -1)
        low, high = (like.low, like.high) if isinstance(like, SquashedNormal) else (-np.inf, np.inf)
        if np.any((actions < np.ravel(low)) | (actions > np.ravel(high))):
            return f"{start}, and no policy like {name} fits them: their actions pass its bounds."
    return None


def _is_continuous_mode(problem: Problem) -> bool:
    def modes(obs: Observation) -> list[Action]:
        return [x.distribution(obs).mode() for x in problem.policies.values()]

    actions = jax.eval_shape(jax.vmap(modes), problem.batch["obs"]) if problem.deterministic else ()
    return any(x.dtype.kind not in "biu" for x in jax.tree.leaves(actions))


def _wrong_ratios(problem: Problem) -> Iterator[tuple[str, float]]:
    if "action_logp" not in problem.batch or _is_continuous_mode(problem):
        return
    logged = np.asarray(problem.batch["action_logp"], float)
    log_likelihood = jax.jit(ope.ImportanceSampling.action_log_likelihood)
    for name, policy in problem.policies.items():
        new = log_likelihood(_make(ope.ImportanceSampling, policy, problem), problem.batch)
        ratios = np.exp(np.minimum(np.asarray(new, float) - logged, 100))
        mean, error = np.nanmean(ratios), np.nanstd(ratios) / len(ratios) ** 0.5
        # A shortfall compounds over the steps, so this one would cost an episode's weight 1%.
        if abs(mean - 1) > max(4 * error, 0.01 / problem.lengths.mean()):
            yield name, float(mean)
