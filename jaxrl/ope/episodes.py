"""Episodes of any lengths on one axis of rows, so that memory grows with rows alone."""

from __future__ import annotations

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.batch import SampleBatch

_END_COLUMNS = ("terminateds", "truncateds", "dones")


class Episodes(struct.PyTreeNode):
    """A batch's rows arranged episode by episode, each in order. All arrays have shape [rows].

    Attributes:
      order: for each arranged row, its number in the flattened batch.
      step: how many rows of its episode come before it.
      repeated: whether it has the same `eps_id` and `t` as the row before.
    """

    order: jax.Array
    step: jax.Array
    repeated: jax.Array

    @classmethod
    def find(cls, batch: SampleBatch) -> Self:
        """Groups rows by `eps_id` or, without it, splits them after each end of an episode."""
        rows, order = batch.flatten(), jnp.arange(batch.count)
        ends = [rows[name].astype(bool) for name in _END_COLUMNS if name in rows]
        repeated = jnp.zeros(batch.count, bool)
        if "eps_id" in rows:
            ids, time, order = jax.lax.sort(
                (rows["eps_id"], rows.get("t", order), order), num_keys=2
            )
            is_first = (ids != jnp.roll(ids, 1)).at[0].set(True)
            repeated = ~is_first & (time == jnp.roll(time, 1))
        elif ends or len(batch.shape) > 1:
            is_first = order % batch.shape[-1] == 0
            for ended in ends:
                is_first |= jnp.roll(ended, 1)
        else:
            raise ValueError(
                "The batch does not say where episodes end. It needs one of the columns "
                f"eps_id, {', '.join(_END_COLUMNS)}."
            )
        places = jnp.arange(batch.count)
        return cls(order, places - jax.lax.cummax(jnp.where(is_first, places, 0)), repeated)

    @property
    def is_last(self) -> jax.Array:
        return jnp.roll(self.step == 0, -1)

    @property
    def count(self) -> jax.Array:
        return self.is_last.sum()

    def arrange(self, column: jax.Array) -> jax.Array:
        return column.reshape(-1)[self.order]

    def cumsum(self, x: jax.Array) -> jax.Array:
        """Running sums that restart with each episode. One episode never affects another's."""

        def combine(a: tuple[jax.Array, ...], b: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            return a[0] | b[0], jnp.where(b[0], b[1], a[1] + b[1])

        return jax.lax.associative_scan(combine, (self.step == 0, x))[1]

    def moments_of_sums(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and standard deviation, over episodes, of the sum of `x` in each."""
        sums = self.cumsum(x)
        return jnp.mean(sums, where=self.is_last), jnp.std(sums, where=self.is_last)

    def logsumexp_by_step(self, x: jax.Array) -> jax.Array:
        """For each step up to the number of rows, the log of the sum of exp(x) at that step."""
        peak = jax.lax.stop_gradient(jax.ops.segment_max(x, self.step, len(x)))
        peak = jnp.where(jnp.isfinite(peak), peak, 0)
        total = jax.ops.segment_sum(jnp.exp(x - peak[self.step]), self.step, len(x))
        return peak + jnp.log(total)
