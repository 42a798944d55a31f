"""What a model offers, so that an estimator's `train` can fit it to the logs."""

import abc
from typing import Self

import jax
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Params
from jaxrl.batch import SampleBatch
from jaxrl.ope import recall, target
from jaxrl.ope.candidates import LoggedTarget
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.faults import RowError, nan_if, of_any_batch
from jaxrl.ope.staging import stage
from jaxrl.ope.target import TargetPolicy
from jaxrl.ope.transitions import Transitions
from jaxrl.policies import Policy

Metrics = dict[str, jax.Array]


class FittedModel(trees.Base, abc.ABC, kw_only=True):
    """A model's options and, once trained, its `params`. A subclass writes `fit`."""

    params: Params = struct.field(default=None, repr=False)

    @abc.abstractmethod
    def fit(
        self, logs: Transitions, policy: TargetPolicy, gamma: float, key: jax.Array
    ) -> tuple[Params, Metrics]:
        """Learns from `logs`, under `jit`, and returns any pytree as `params`, and metrics.

        `policy` and `gamma` are those that the estimator evaluates.
        """

    def check(self, logs: Transitions | None) -> None:
        """Raises for a bad option, or for logs that it cannot fit. Under `jit`, `logs` is None."""

    def trained_params(self) -> Params:
        """`params`. Raises `ValueError` if the model is untrained."""
        if self.params is None:
            raise ValueError(
                f"The {type(self).__name__} is untrained. Use the estimator that training returns: "
                "`estimator, metrics = estimator.train(batch, key)`."
            )
        return self.params

    def train(
        self,
        batch: SampleBatch,
        policy: TargetPolicy,
        gamma: float,
        key: jax.Array | None = None,
        horizon: ArrayLike | None = None,
    ) -> tuple[Self, Metrics]:
        """Checks `batch`, and returns the model with the `params` of a fresh `fit`, and metrics."""
        logs, error = _transitions(batch, policy.policy, horizon)
        error.throw(batch)
        self.check(None if isinstance(logs.rewards, jax.core.Tracer) else logs)
        key = jax.random.key(0) if key is None else key
        params, metrics = self.replace(params=None)._fit(logs, error, policy, gamma, key)
        return self.replace(params=params), metrics

    @stage(has_loops=True)
    def _fit(
        self, logs: Transitions, error: RowError, policy: TargetPolicy, gamma: float, key: jax.Array
    ) -> tuple[Params, Metrics]:
        return nan_if(error.failed, self.fit(logs, policy, gamma, key))


@stage()
def _transitions(
    batch: SampleBatch, policy: Policy, horizon: ArrayLike | None
) -> tuple[Transitions, RowError]:
    logs = Transitions.of(batch, episodes := Episodes.find(batch, horizon))
    faults = of_any_batch(logs.rewards, batch, episodes) | logs.faults()
    if policy.has_memory:
        logs, faults = logs.recalled_by(policy), faults | recall.faults(batch, episodes)
    if not isinstance(policy, LoggedTarget):
        allows = jax.vmap(
            lambda obs, action: target.allows(recall.distribution(policy, obs), action)
        )
        faults[target.NO_CHOICE] = ~allows(logs.obs, logs.actions)
    return logs, RowError.find(faults, episodes.order)
