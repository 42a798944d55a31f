"""Runs each estimator on each policy, and trains each model no more often than it must."""

import itertools
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from jaxrl import ope
from jaxrl._core import memory, messages
from jaxrl._core.types import Json
from jaxrl.ope.comparison import feasibility
from jaxrl.ope.comparison.inputs import Problem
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
    """By policy. One that an estimator cannot value has no figures of it."""

    figures: dict[str, dict[str, Figures]]  # and by estimator
    distributions: dict[str, ope.ReturnDistribution]  # of those with weights
    estimators: dict[str, ope.ReturnEstimator]  # by their own names: one of each that ran
    left_out: list[str]  # why some did not run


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
        rows = updates // ROUNDS * ope.DynamicsEnsemble().batch_size
        memory.check({f"the minibatches of {updates:,} updates": 4 * rows}, memory.of_device())
    made = {
        name: {method: _make(x, policy, problem, updates) for method, x in makers.items()}
        for name, policy in problem.policies.items()
    }
    plan, left_out = feasibility.plan(made, problem)
    runner, pairs = _Runner(problem, plan, seed, progress), [(k, x) for k in plan for x in plan[k]]
    # Compiling and small networks keep only one core busy, so the ensemble has a thread to itself.
    slow = [x for x in pairs if isinstance(plan[x[0]][x[1]], ope.ModelBased)]
    jobs = [slow, *([x for x in pairs if x[0] == name and x not in slow] for name in plan)]
    if any(plan[name][method].models() for name, method in pairs):
        pool = ThreadPoolExecutor(2)
        try:
            list(pool.map(runner.run, jobs))
        finally:
            runner.stop.set()
            pool.shutdown(cancel_futures=True)
    else:
        runner.run(pairs)
    progress("Done", len(plan), len(plan))
    figures = {name: {x: runner.figures[name, x] for x in own} for name, own in plan.items()}
    ran = {x: own[x] for x in makers for own in plan.values() if x in own}
    return Estimates(figures, runner.distributions, ran, left_out)


class _Runner:
    def __init__(
        self, problem: Problem, plan: feasibility.Plan, seed: int, progress: Progress
    ) -> None:
        self.figures: dict[tuple[str, str], Figures] = {}
        self.distributions: dict[str, ope.ReturnDistribution] = {}
        self.stop = threading.Event()
        self._batch, self._plan, self._progress = problem.batch, plan, progress
        self._train_key, self._key = jax.random.split(jax.random.key(seed))
        self._fits: dict[Hashable, tuple[ope.FittedModel, Mapping[str, jax.Array]]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def run(self, pairs: Sequence[tuple[str, str]]) -> None:
        for name, method in itertools.takewhile(lambda _: not self.stop.is_set(), pairs):
            estimator, metrics = self._train(name, self._plan[name][method])
            self._report("Estimating")
            results = estimator.estimate(self._batch, self._key, resamples=True)
            if isinstance(estimator, ope.ImportanceEstimator) and name not in self.distributions:
                self.distributions[name] = estimator.returns(self._batch)
            verdict, warnings = ope.explain(results)
            results |= metrics if isinstance(estimator, ope.DirectMethod) else {}
            figures: Figures = {"v_target_low": -math.inf, "v_target_high": math.inf}
            figures |= {k: x.tolist() for k, x in results.items()}
            words = {"verdict": verdict, "warnings": warnings}
            self.figures[name, method] = dict(sorted((figures | words).items()))

    def _train(
        self, name: str, estimator: ope.ReturnEstimator
    ) -> tuple[ope.ReturnEstimator, Mapping[str, jax.Array]]:
        metrics: Mapping[str, jax.Array] = {}
        for field, model in ((k, x) for k, x in estimator.models().items() if x.params is None):
            target, gamma, horizon = estimator.target_policy, estimator.gamma, estimator.horizon
            is_shared = isinstance(model, ope.FittedBehavior) or (
                isinstance(model, ope.DynamicsEnsemble) and not target.has_memory
            )
            leaves, options = jax.tree.flatten(
                (model, horizon, is_shared or (target.epsilon, gamma))
            )
            same = is_shared or name, options, *(np.asarray(x).tobytes() for x in leaves)
            with self._locks.setdefault(same, threading.Lock()):
                if same not in self._fits:
                    self._report(f"Fitting {type(model).__name__}")
                    fitted = model.train(self._batch, target, gamma, self._train_key, horizon)
                    self._fits[same] = jax.block_until_ready(fitted)
            model, metrics = self._fits[same]
            estimator = estimator.replace(**{field: model})
        return estimator, metrics

    def _report(self, doing: str) -> None:
        done = sum(all((k, x) in self.figures for x in own) for k, own in self._plan.items())
        self._progress(doing, done, len(self._plan))


def _make(
    factory: Factory, policy: Policy, problem: Problem, updates: int | None
) -> ope.ReturnEstimator:
    estimator = factory(policy, problem.gamma)
    if not isinstance(estimator, ope.ReturnEstimator):
        raise TypeError(f"compare takes a ReturnEstimator, not a {type(estimator).__name__}.")
    if isinstance(estimator, ope.ImportanceEstimator) and estimator.behavior is None:
        fitted = None if "action_logp" in problem.batch else ope.FittedBehavior()
        estimator = estimator.replace(behavior=problem.behavior or fitted)
    for field, model in ((k, x) for k, x in estimator.models().items() if x.params is None):
        if updates is not None and isinstance(model, NeuralModel):
            model = model.replace(num_updates=updates)
        if isinstance(model, ope.FittedQ):
            model = model.replace(num_folds=min(model.num_folds, problem.episodes))
        estimator = estimator.replace(**{field: model})
    options = {k: x for k, x in problem.options.items() if x is not None}
    return estimator.replace(confidence=0.95, **options)
