"""Running means and variances."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

EPSILON = 1e-8
_UNITLESS = 1e-30  # an epsilon that only keeps 0 / 0 away
_LIMIT = 10.0  # standard deviations
_ROUNDING = 4  # the error of a mean that was summed in floating point, in units of the last place


class Normalizer(struct.PyTreeNode):
    """A running mean and variance. It starts at 0 and 1, and `update` returns a new one.

    Attributes:
      mean: [*shape], of the rows so far.
      variance: [*shape], of the rows so far.
      count: a float [], the number of those rows.
      epsilon: is added to the variance, so elements that vary by less count for less.
    """

    mean: jax.Array
    variance: jax.Array
    count: jax.Array  # ()
    epsilon: float = struct.field(pytree_node=False, default=EPSILON)

    @classmethod
    def create(cls, shape: tuple[int, ...]) -> Self:
        """A normalizer for rows of `shape`, which has seen none."""
        return cls(jnp.zeros(shape), jnp.ones(shape), jnp.zeros(()))

    def unitless(self) -> Self:
        """For a new one: its results will not depend on the units of the rows."""
        return self.replace(variance=jnp.zeros_like(self.variance), epsilon=_UNITLESS)

    def update(self, rows: jax.Array, valid: jax.Array) -> Self:
        """The moments after adding the `rows` [n, *shape] at which the mask `valid` [n] is true."""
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
        """`(x - mean) / std`, for `x` [*shape]."""
        return (x - self.mean) / self.deviation

    def standardize(self, x: jax.Array) -> jax.Array:
        """A network's input: `normalize(x)`, clipped to ten standard deviations.

        An element that never varied gives 0, since the network has learned nothing about it. One
        that varied only by rounding is clipped to one standard deviation.
        """
        spread = jnp.sqrt(jax.lax.stop_gradient(self.variance))
        is_rounding = spread <= _ROUNDING * jnp.finfo(spread.dtype).eps * jnp.abs(self.mean)
        limit = jnp.where(is_rounding, 1, _LIMIT) * spread
        return jnp.clip(x - self.mean, -limit, limit) / self.deviation

    def denormalize(self, x: jax.Array) -> jax.Array:
        """The inverse of `normalize`."""
        return self.mean + x * self.deviation

    @property
    def deviation(self) -> jax.Array:
        return jnp.sqrt(self.variance + self.epsilon)
