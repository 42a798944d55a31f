"""Estimators that use a model of the policy's action values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.batch import SampleBatch
from jaxrl.ope import target
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.importance import Reweighting
from jaxrl.ope.returns import Faults, ReturnEstimator, Rows
from jaxrl.ope.terms import Terms

_BLOCK = 1024  # rows whose actions go through the model at once
_NOT_FINITE = "is given a value that is not finite by the Q model or the policy"


class QModel(Protocol):
    def q(self, observation: Any, action: Any, steps_left: jax.Array) -> jax.Array:
        """The policy's expected discounted return over `steps_left` steps, this one included."""


class _WithModel(ReturnEstimator):
    """An estimator with a Q model.

    Attributes:
      q_model: any pytree with the method `q`.
      num_action_samples: for a state's value, where actions cannot be listed.
    """

    q_model: QModel
    num_action_samples: int = struct.field(pytree_node=False, default=16, kw_only=True)

    def _check_options(self) -> None:
        super()._check_options()
        kind = type(self.q_model).__name__
        if not callable(getattr(self.q_model, "q", None)):
            raise TypeError(
                f"q_model needs a method q(observation, action, steps_left), which a {kind} lacks."
            )
        if jax.tree_util.all_leaves([self.q_model]):
            raise TypeError(f"q_model must be a pytree. Derive {kind} from flax.struct.PyTreeNode.")

    def _q(self, batch: SampleBatch, episodes: Episodes) -> Callable[[jax.Array, Any], jax.Array]:
        """A function of an arranged row's number and an action."""
        # The same horizon for all: an episode's own length would tell the model how it ends.
        horizon = episodes.step.max() + 1

        def q(row: jax.Array, action: Any) -> jax.Array:
            observation = _take(batch["obs"], episodes.order[row])
            value = jnp.asarray(self.q_model.q(observation, action, horizon - episodes.step[row]))
            if value.size != 1:
                raise ValueError(f"q must give one number, not an array of shape {value.shape}.")
            return value.reshape(()).astype(float)

        return q

    def _v(
        self, batch: SampleBatch, episodes: Episodes, key: jax.Array
    ) -> Callable[[jax.Array], jax.Array]:
        """A function of an arranged row's number: the mean of Q over the policy's actions."""
        q = self._q(batch, episodes)

        def v(row: jax.Array) -> jax.Array:
            distribution = self._distribution(_take(batch["obs"], episodes.order[row]))
            row_key = jax.random.fold_in(key, row)
            return target.expectation(
                distribution, lambda action: q(row, action), row_key, self.num_action_samples
            )

        return v


class DirectMethod(_WithModel):
    """The mean of the model's value of each episode's first state. It needs no probabilities.

    Its interval shows the spread of those states, and nothing of the model's error.
    """

    _needs_probabilities: ClassVar[bool] = False

    def _terms(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        episodes, zeros = rows.episodes, jnp.zeros_like(rows.rewards)
        values = _where(episodes.step == 0, self._v(batch, episodes, key))
        terms = Terms(values, zeros, zeros, zeros, episodes.step, "none")
        return terms, {_NOT_FINITE: ~jnp.isfinite(values)}


class _Correcting(_WithModel, Reweighting):
    def _correct(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        """The direct method, plus each step's temporal-difference error with its weight."""
        episodes, every = rows.episodes, jnp.ones_like(rows.placeholder)
        q = self._q(batch, episodes)
        values = _where(every, self._v(batch, episodes, key))
        taken = _where(every, lambda row: q(row, _take(batch["actions"], episodes.order[row])))
        taken = jnp.where(rows.placeholder | jnp.isneginf(rows.log_weights), values, taken)
        following = jnp.where(episodes.is_last, 0, jnp.roll(values, -1))
        terms = self._weigh(rows, rows.rewards + self.gamma * following - taken)
        terms = terms.replace(plain=jnp.where(episodes.step == 0, values, 0))
        return terms, {_NOT_FINITE: ~jnp.isfinite(values + taken)}


class DoublyRobust(_Correcting):
    """Corrects the model by importance sampling: unbiased if it or the probabilities are right."""

    def _terms(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        return self._correct(batch, rows, key)


class WeightedDoublyRobust(_Correcting):
    """`DoublyRobust` with the weights, and the `keep_ended`, of `WeightedImportanceSampling`."""

    keep_ended: bool = struct.field(pytree_node=False, default=True, kw_only=True)

    def _terms(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        terms, faults = self._correct(batch, rows, key)
        return terms.replace(normalizer="all" if self.keep_ended else "running"), faults


def _take(column: Any, row: jax.Array) -> Any:
    return jax.tree.map(lambda x: x[row], column)


def _where(wanted: jax.Array, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """`function(row)` for the `wanted` rows, a block at a time, and 0 for the others."""
    size = len(wanted)
    block = min(_BLOCK, size)
    (rows,) = jnp.nonzero(wanted, size=size + -size % block, fill_value=size)

    def run(numbers: jax.Array) -> jax.Array:
        inside = jnp.minimum(numbers, size - 1)
        return jax.lax.cond(
            numbers[0] < size, jax.vmap(function), lambda _: jnp.zeros(block), inside
        )

    values = jax.lax.map(run, rows.reshape(-1, block))
    return jnp.zeros(size).at[rows].set(values.ravel(), mode="drop")
