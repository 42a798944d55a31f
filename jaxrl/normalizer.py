"""Running means and variances."""

from __future__ import annotations

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

_SMALLEST_VARIANCE = 1e-8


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
        variance = jnp.where(mask, (rows - mean[None]) ** 2, 0).sum(axis=0) / jnp.maximum(added, 1)

        share, shift = added / jnp.maximum(self.count + added, 1), mean - self.mean
        return self.replace(
            mean=self.mean + share * shift,
            variance=(1 - share) * (self.variance + share * shift**2) + share * variance,
            count=self.count + added,
        )

    def normalize(self, x: jax.Array) -> jax.Array:
        return (x - self.mean) / self._deviation()

    def denormalize(self, x: jax.Array) -> jax.Array:
        return self.mean + x * self._deviation()

    def _deviation(self) -> jax.Array:
        return jnp.sqrt(self.variance + _SMALLEST_VARIANCE)
