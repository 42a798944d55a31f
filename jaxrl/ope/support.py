"""How far an observation and action lie from those in the logs."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl._core.types import Action, Observation
from jaxrl.ope.features import Features
from jaxrl.ope.networks import SAMPLE, sample
from jaxrl.ope.transitions import Inputs, Transitions

_ROUNDING = 0.01  # of a distance


class Support(struct.PyTreeNode):
    """A sample of the logs, with each number in units of its standard deviation.

    Attributes:
      landmarks: [rows, numbers].
      choices: [rows, integers]: the discrete parts of their actions.
      usual_distance: from the nearest landmark with the same choices. 1% of the logs lie further.
      counts: [integers, categories]: how often each discrete part of an action has each value.
      rows: how many the logs have.
    """

    inputs: Inputs
    landmarks: jax.Array
    choices: jax.Array
    usual_distance: jax.Array
    counts: jax.Array
    rows: jax.Array

    @classmethod
    def of(cls, logs: Transitions, inputs: Inputs, key: jax.Array) -> Self:
        numbers = sample(key, logs.typical, logs.typical)
        rows, chosen = logs.take(numbers), _choices(inputs, logs.actions)
        landmarks, choices = _places(inputs, rows.obs, rows.actions), chosen[numbers]
        # In small logs, a row is sampled many times. Its own copies are no neighbours.
        is_peer = (numbers[:, None] != numbers[None]) & _are_equal(choices, choices)
        nearest = _distances(landmarks, landmarks).min(axis=1, where=is_peer, initial=jnp.inf)
        distance = usual(jnp.where(jnp.isinf(nearest), 0, nearest)) + _ROUNDING
        parts, size = np.arange(chosen.shape[1])[None], inputs.actions.num_categories
        counts = jnp.zeros((parts.size, size), int).at[parts, chosen].add(1)
        return cls(inputs, landmarks, choices, distance, counts, logs.typical.sum())

    def judge(self, observations: Observation, actions: Action) -> tuple[jax.Array, jax.Array]:
        """[steps] each: whether it is far from the logs, and if only its discrete action is."""
        distances = _distances(_places(self.inputs, observations, actions), self.landmarks)
        distances /= self.usual_distance
        is_alike = _are_equal(_choices(self.inputs, actions), self.choices)
        nearest = distances.min(axis=1, where=is_alike, initial=jnp.inf)
        return nearest > 1, jnp.isinf(nearest) | (nearest > 2) & (distances.min(axis=1) <= 1)

    def effective_rows(self, actions: Action) -> jax.Array:
        """How many rows the logs are worth for `actions` [steps], by their discrete parts alone."""
        shares = jax.nn.one_hot(_choices(self.inputs, actions), self.counts.shape[1]).mean(axis=0)
        variances = jnp.sum(shares**2 / jnp.maximum(self.counts, 1), axis=1)
        return 1 / variances.max(initial=1 / self.rows)


def usual(x: jax.Array) -> jax.Array:
    """What 1% of `x` [SAMPLE] exceeds."""
    return jax.lax.top_k(x, SAMPLE // 100)[0][-1]


def _places(inputs: Inputs, observations: Observation, actions: Action) -> jax.Array:
    """[rows, numbers], without the discrete parts of the actions, which have no distances."""

    def standardize(features: Features, column: Observation) -> jax.Array:
        return jax.vmap(lambda x: (features.numbers(x) - features.mean) / features.deviation)(
            column
        )

    moves = jnp.delete(
        standardize(inputs.actions, actions), np.array(inputs.actions.integers, int), 1
    )
    return jnp.hstack([standardize(inputs.obs, observations), moves])


def _choices(inputs: Inputs, actions: Action) -> jax.Array:
    return jax.vmap(lambda x: inputs.actions.categories(inputs.actions.numbers(x)))(actions)


def _are_equal(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.all(a[:, None] == b[None], axis=2)


def _distances(a: jax.Array, b: jax.Array) -> jax.Array:
    products = jnp.matmul(a, b.T, precision="highest")
    return jnp.sqrt(jnp.maximum((a**2).sum(1)[:, None] + (b**2).sum(1)[None] - 2 * products, 0))
