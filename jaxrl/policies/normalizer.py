"""Running means and variances."""

from __future__ import annotations

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

_SMALLEST_VARIANCE = 1e-8
_LIMIT = 10.0  # standard deviations
_ROUNDING = 4  # the error of a mean that was summed in floating point, in units of the last place


class Normalizer(struct.PyTreeNode):
    """The moments of everything that it has been shown. Before that, it changes nothing."""

    mean: jax.Array
    variance: jax.Array
    count: jax.Array  # ()

    @classmethod
    def create(cls, shape: tuple[int, ...]) -> Self:
        return cls(jnp.zeros(shape), jnp.ones(shape), jnp.zeros(()))

    def update(self, rows: jax.Array, valid: jax.Array) -> Self:
        """Takes in those of `rows` [n, *shape] for which `valid` [n] holds."""
        mask = valid.reshape(-1, *[1] * self.mean.ndim)
        added = valid.sum(dtype=self.count.dtype)
        mean = jnp.where(mask, rows, 0).sum(axis=0) / jnp.maximum(added, 1)
        # Rounding can take a mean beyond its rows, and would give a constant a variance.
        lowest = jnp.where(mask, rows, jnp.inf).min(axis=0)
        highest = jnp.where(mask, rows, -jnp.inf).max(axis=0)
        mean = jnp.where(lowest == highest, lowest, mean)
        variance = jnp.where(mask, (rows - mean[None]) ** 2, 0).sum(axis=0) / jnp.maximum(added, 1)

        share, shift = added / jnp.maximum(self.count + added, 1), mean - self.mean
        return self.replace(
            mean=self.mean + share * shift,
            variance=(1 - share) * (self.variance + share * shift**2) + share * variance,
            count=self.count + added,
        )

    def normalize(self, x: jax.Array) -> jax.Array:
        return (x - self.mean) / self._deviation()

    def standardize(self, x: jax.Array) -> jax.Array:
        """A network's input: `normalize(x)`, with `x` clipped to ten standard deviations.

        So an element that never varied gives the same whatever its value, as the network has
        learned nothing about it. Nor has it about a spread that is only rounding.
        """
        spread = jnp.sqrt(jax.lax.stop_gradient(self.variance))
        is_rounding = spread <= _ROUNDING * jnp.finfo(spread.dtype).eps * jnp.abs(self.mean)
        limit = jnp.where(is_rounding, 1, _LIMIT) * spread
        return jnp.clip(x - self.mean, -limit, limit) / self._deviation()

    def denormalize(self, x: jax.Array) -> jax.Array:
        return self.mean + x * self._deviation()

    def _deviation(self) -> jax.Array:
        return jnp.sqrt(self.variance + _SMALLEST_VARIANCE)
