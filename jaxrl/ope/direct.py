"""Estimators that use a model of the policy's action values."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl._core import trees
from jaxrl.batch import SampleBatch
from jaxrl.ope import blocks, fitted_q, target
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.faults import Faults
from jaxrl.ope.fitted_q import FittedQ
from jaxrl.ope.importance import Reweighting, TermEstimator
from jaxrl.ope.learning import Learner, Metrics
from jaxrl.ope.returns import Rows
from jaxrl.ope.terms import Terms
from jaxrl.ope.transitions import Transitions

_NOT_FINITE = "is given a value that is not finite by the Q model or the policy"
_STALE = "would be valued by a FittedQ that was trained for another policy or gamma. Train it again"
_TOO_LONG = "lies beyond the longest episode that the FittedQ was trained on. Train it again"


class QModel(Protocol):
    def q(self, observation: Any, action: Any, steps_left: jax.Array) -> jax.Array:
        """The policy's expected discounted return over `steps_left` steps, this one included."""


class _Place(NamedTuple):
    """Where an arranged row stands."""

    row: jax.Array
    episode: jax.Array
    obs: Any
    steps_left: jax.Array

    @classmethod
    def at(
        cls, batch: SampleBatch, episodes: Episodes, horizon: jax.Array, row: jax.Array
    ) -> _Place:
        # The same horizon for all: an episode's own length would tell the model how it ends.
        obs = _take(batch["obs"], episodes.order[row])
        return cls(row, episodes.number[row], obs, horizon - episodes.step[row])


class _WithModel(TermEstimator):
    """An estimator with a Q model.

    Attributes:
      q_model: a `FittedQ`, which `train` fits, or any pytree with the method `q`.
      num_action_samples: for a state's value, where actions cannot be listed.
    """

    q_model: QModel = struct.field(default_factory=FittedQ)
    num_action_samples: int = struct.field(pytree_node=False, default=16, kw_only=True)

    def _learners(self) -> dict[str, Learner]:
        own = {"q_model": self.q_model} if isinstance(self.q_model, FittedQ) else {}
        return super()._learners() | own

    def _learn(self, logs: Transitions, key: jax.Array) -> tuple[dict[str, Any], Metrics]:
        fits, metrics = super()._learn(logs, key)
        if isinstance(self.q_model, FittedQ):
            fits["q_model"], more = fitted_q.fit(
                self.q_model, logs, self._distribution, self.gamma, self._subject(), key
            )
            metrics |= more
        return fits, metrics

    def _subject(self) -> jax.Array:
        """A checksum of all that decides the true action values, but for the environment."""
        return trees.checksum((self.policy, self.gamma, self.deterministic, self.epsilon_greedy))

    def _check_options(self) -> None:
        super()._check_options()
        kind = type(self.q_model).__name__
        if not callable(getattr(self.q_model, "q", None)):
            raise TypeError(
                f"q_model needs a method q(observation, action, steps_left), which a {kind} lacks."
            )
        if jax.tree_util.all_leaves([self.q_model]):
            raise TypeError(f"q_model must be a pytree. Derive {kind} from flax.struct.PyTreeNode.")

    def _q(self, place: _Place, action: Any) -> jax.Array:
        model = self.q_model
        if isinstance(model, FittedQ):
            values = fitted_q.q_by_fold(model, place.obs, action, place.steps_left)
            return values[place.episode % model.num_folds]
        value = jnp.asarray(model.q(place.obs, action, place.steps_left))
        if value.size != 1:
            raise ValueError(f"q must give one number, not an array of shape {value.shape}.")
        return value.reshape(()).astype(float)

    def _v(self, place: _Place, key: jax.Array) -> jax.Array:
        """The mean of Q over the policy's actions."""
        return target.expectation(
            self._distribution(place.obs),
            functools.partial(self._q, place),
            jax.random.fold_in(key, place.row),
            self.num_action_samples,
        )


class DirectMethod(_WithModel):
    """The mean of the model's value of each episode's first state. It needs no probabilities.

    Its interval shows the spread of those states, and nothing of the model's error.
    """

    def _terms(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        episodes, zeros = rows.episodes, jnp.zeros_like(rows.rewards)
        place = functools.partial(_Place.at, batch, episodes, episodes.horizon)
        values = blocks.where(episodes.step == 0, lambda row: self._v(place(row), key))
        terms = Terms(values, zeros, zeros, zeros, episodes.step, "none")
        faults = {_NOT_FINITE: ~jnp.isfinite(values)}
        if isinstance(self.q_model, FittedQ):
            fit = self.q_model._trained()
            faults[_STALE] = jnp.any(fit.subject != self._subject()) & (episodes.step == 0)
            faults[_TOO_LONG] = episodes.step >= fit.form.horizon
        return terms, faults


class _Correcting(_WithModel, Reweighting):
    def _correct(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        """The direct method, plus each step's temporal-difference error with its weight."""
        episodes = rows.episodes

        def evaluate(row: jax.Array) -> tuple[jax.Array, jax.Array]:
            place = _Place.at(batch, episodes, horizon, row)
            return self._v(place, key), self._q(place, _take(batch["actions"], episodes.order[row]))

        horizon = episodes.horizon
        values, taken = blocks.each(evaluate, jnp.arange(batch.count))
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
