"""What can be evaluated besides a `Policy` of one's own: a function, `uniform`, or a column."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Action, Observation
from jaxrl.batch import SampleBatch
from jaxrl.distributions import Categorical, Distribution
from jaxrl.distributions.base import as_action
from jaxrl.policies import Policy

Function = Callable[[Observation], Distribution | Action]
Candidate = Policy | Function | str

_MOST_CHOICES = 100_000


class LoggedTarget(Policy):
    """A policy that is known only by its probabilities of the logged actions.

    It serves `ImportanceSampling` and `WeightedImportanceSampling`, which need no more.

    Attributes:
      column: the batch's column of those probabilities or, for continuous actions, densities.
      log: whether the column holds their logarithms.
    """

    column: str = struct.field(pytree_node=False)
    log: bool = struct.field(pytree_node=False, default=False)

    def distribution(self, observation: Observation) -> Distribution:
        raise ValueError(
            f"The column {self.column!r} says nothing of the actions that were not logged. So it "
            "serves ImportanceSampling and WeightedImportanceSampling, without `deterministic` or "
            "`epsilon_greedy`, and no model."
        )


class Uniform(Policy):
    """Acts at random: `Uniform(4)` among the choices 0 to 3, or `Uniform(low=-1, high=1)`.

    Attributes:
      low: with `high`, the bounds of a continuous action. They broadcast to its shape.
    """

    num_choices: int | None = struct.field(pytree_node=False, default=None)
    low: ArrayLike | None = struct.field(default=None, kw_only=True)
    high: ArrayLike | None = struct.field(default=None, kw_only=True)

    def distribution(self, observation: Observation) -> Distribution:
        if self.num_choices is None and self.low is not None and self.high is not None:
            bounds = (jnp.asarray(x, float) for x in (self.low, self.high))
            return _Box(*jnp.broadcast_arrays(*bounds))
        if self.num_choices is None or not 1 <= self.num_choices <= _MOST_CHOICES:
            raise ValueError(
                f"Uniform takes from 1 to {_MOST_CHOICES:,} choices, not {self.num_choices}, or "
                "else low= and high=."
            )
        return Categorical(jnp.zeros(self.num_choices))


class Deterministic(Distribution):
    """One action, always. A continuous one has no density to compare with a logged one."""

    action: jax.Array

    def log_prob(self, action: ArrayLike) -> jax.Array:
        if self.action.dtype.kind not in "biu":
            raise ValueError(
                "A deterministic policy never repeats a logged continuous action, so it has no "
                "importance weights. Use DirectMethod or ModelBased, or give it some noise."
            )
        return jnp.where(jnp.all(as_action(action, self.action.shape) == self.action), 0, -jnp.inf)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.action

    def mode(self) -> jax.Array:
        return self.action

    def entropy(self) -> jax.Array:
        return jnp.array(0.0 if self.action.dtype.kind in "biu" else -jnp.inf)


def as_policy(candidate: Candidate, batch: SampleBatch) -> Policy:
    """The policy that `candidate` stands for, with actions like those of `batch`."""
    actions = batch["actions"]
    shape = actions.shape[len(batch.shape) :] if isinstance(actions, jax.Array) else None
    if isinstance(candidate, LoggedTarget):
        _check_column(candidate.column, batch)
    if isinstance(candidate, Uniform) and candidate.low is not None and shape is not None:
        return candidate.replace(low=jnp.broadcast_to(candidate.low, shape))
    if isinstance(candidate, Policy):
        return candidate
    if callable(candidate):
        # Under a new identity, or `jit` would reuse its trace after the function's state changed.
        is_discrete = shape is not None and actions.dtype.kind in "biu"
        return _Wrapped(functools.partial(candidate), shape, is_discrete)
    if isinstance(candidate, str) and candidate == "uniform":
        return Uniform(_count_choices(batch, shape))
    raise TypeError(f'A policy is a Policy, a function or "uniform", not {candidate!r:.80}.')


class _Wrapped(Policy):
    """A function of an observation, which gives a distribution, probabilities or an action."""

    function: Function = struct.field(pytree_node=False)
    action_shape: tuple[int, ...] | None = struct.field(pytree_node=False)
    is_discrete: bool = struct.field(pytree_node=False)

    def distribution(self, observation: Observation) -> Distribution:
        try:
            output = self.function(observation)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "JAX must be able to trace a policy's function, so use jax.numpy, and jnp.where in "
                "place of `if`. Or else give its probabilities as a LoggedTarget column."
            ) from error
        if isinstance(output, Distribution):
            return output
        if (shape := self.action_shape) is None:
            raise ValueError("For actions of several parts, a function must give a Distribution.")
        if (output := jnp.asarray(output)).size == math.prod(shape):
            if self.is_discrete and output.dtype.kind not in "biu":
                raise ValueError(
                    "The logged actions are integers, and the function gives one float. It must "
                    "give an integer, or the probability of each choice."
                )
            return Deterministic(output.reshape(shape))
        if math.prod(output.shape[:-1]) != math.prod(shape):
            raise ValueError(
                f"The function gives the shape {output.shape}. It must give a Distribution, an "
                f"action of the shape {shape}, or the probability of each choice."
            )
        is_sound = (jnp.abs(output.sum(axis=-1) - 1) < 1e-2).all() & (output >= 0).all()
        return Categorical(jnp.where(is_sound, jnp.log(output), jnp.nan).reshape(*shape, -1))


class _Box(Distribution):
    low: jax.Array
    high: jax.Array

    def log_prob(self, action: ArrayLike) -> jax.Array:
        action = as_action(action, self.low.shape)
        is_inside = jnp.all((self.low <= action) & (action <= self.high))
        return jnp.where(is_inside, 0, -jnp.inf) - self.entropy()

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, self.low.shape, self.low.dtype, self.low, self.high)

    def mode(self) -> jax.Array:
        return (self.low + self.high) / 2

    def entropy(self) -> jax.Array:
        return jnp.log(self.high - self.low).sum()


def _check_column(column: str, batch: SampleBatch) -> None:
    if column not in batch:
        raise ValueError(f"The batch has no column {column!r}, only {', '.join(batch.keys())}.")
    if getattr(batch[column], "size", None) != batch.count:
        raise ValueError(f"The column {column!r} must hold one probability for each row.")


def _count_choices(batch: SampleBatch, shape: tuple[int, ...] | None) -> int:
    if words := batch.labels.get("actions"):
        return len(words)
    if shape in ((), (1,)) and not trees.is_traced(batch["actions"]):
        actions = np.asarray(batch["actions"])
        if np.all(actions == np.round(actions)):
            return int(actions.max()) + 1
    raise ValueError(
        '"uniform" counts the choices in logs of one discrete action, outside jit. Otherwise, give '
        "Uniform(num_choices) or Uniform(low=..., high=...)."
    )
