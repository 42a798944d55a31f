"""How far an observation and action lie from those in the logs."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl._core.types import Action, Observation
from jaxrl.ope.features import Features, ravel
from jaxrl.ope.networks import SAMPLE, sample
from jaxrl.ope.transitions import Inputs, Transitions


class Support(struct.PyTreeNode):
    """A sample of the logs, with each number in units of its standard deviation.

    Attributes:
      landmarks: [rows, numbers].
      usual_distance: from the nearest landmark. 1% of the logged rows lie further.
      is_taken: [integers, categories]: which values each discrete part of an action ever has.
    """

    inputs: Inputs
    landmarks: jax.Array
    usual_distance: jax.Array
    is_taken: jax.Array

    @classmethod
    def of(cls, logs: Transitions, inputs: Inputs, key: jax.Array) -> Self:
        numbers = sample(key, logs.typical, logs.typical)
        rows, actions = logs.take(numbers), inputs.actions
        landmarks = jax.vmap(_place, (None, 0, 0))(inputs, rows.obs, rows.actions)
        # In small logs, a row is sampled many times. Its own copies are no neighbours.
        is_copy = numbers[:, None] == numbers[None]
        distances = jnp.where(is_copy, jnp.inf, _distances(landmarks, landmarks))
        chosen = jax.vmap(lambda x: actions.categories(ravel(x)))(logs.actions)
        parts = np.arange(len(actions.integers))[None]
        is_taken = jnp.zeros((parts.size, actions.num_categories), bool).at[parts, chosen].set(True)
        return cls(inputs, landmarks, usual(distances.min(axis=1)), is_taken)

    def distances(self, observations: Observation, actions: Action) -> jax.Array:
        """[rows]: from the nearest landmark."""
        points = jax.vmap(_place, (None, 0, 0))(self.inputs, observations, actions)
        return _distances(points, self.landmarks).min(axis=1)

    def is_untried(self, action: Action) -> jax.Array:
        """Whether a discrete part of the action has a value that the logs never give it."""
        seen, numbers = self.inputs.actions, ravel(action)
        chosen = jax.nn.one_hot(seen.categories(numbers), seen.num_categories, dtype=bool)
        return jnp.any(chosen & ~self.is_taken) | jnp.any(seen.categories(numbers) < 0)


def usual(x: jax.Array) -> jax.Array:
    """What 1% of `x` [SAMPLE] exceeds."""
    return jax.lax.top_k(x, SAMPLE // 100)[0][-1]


def _place(inputs: Inputs, observation: Observation, action: Action) -> jax.Array:
    def standardize(features: Features, x: jax.Array) -> jax.Array:
        return (x - features.mean) / features.deviation

    parts = (inputs.obs, ravel(observation)), (inputs.actions, ravel(action))
    return jnp.concatenate([standardize(*x) for x in parts])


def _distances(a: jax.Array, b: jax.Array) -> jax.Array:
    products = jnp.matmul(a, b.T, precision="highest")
    return jnp.sqrt(jnp.maximum((a**2).sum(1)[:, None] + (b**2).sum(1)[None] - 2 * products, 0))
