"""Episodes of any lengths on one axis of rows, so that memory grows with rows alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.batch import SampleBatch, schema
from jaxrl.ope import ordering, segments


class Episodes(struct.PyTreeNode):
    """A batch's rows arranged episode by episode, each in order. All arrays have shape [rows].

    Attributes:
      order: for each arranged row, its number in the flattened batch.
      step: how many rows of its episode come before it.
      number: which episode it belongs to, counting from 0.
    """

    order: jax.Array
    step: jax.Array
    number: jax.Array

    @classmethod
    def find(cls, batch: SampleBatch) -> Self:
        """Groups rows by `eps_id` or, without it, splits them at each end, and where `t` falls."""
        rows, order = batch.flatten(), ordering.row_numbers(batch.count)
        if "eps_id" in rows:
            order = ordering.by_id_and_time(rows["eps_id"], rows.get("t", order))
            is_first = jnp.append(True, rows["eps_id"][order[1:]] != rows["eps_id"][order[:-1]])
        elif rows.keys() & {"t", *schema.ENDS} or len(batch.shape) > 1:
            is_first = (order % batch.shape[-1] == 0) | jnp.roll(_ended(batch), 1)
            if "t" in rows:
                is_first |= rows["t"] <= jnp.roll(rows["t"], 1)
        else:
            raise ValueError(
                "The batch does not say where episodes end. It needs one of the columns "
                f"eps_id, t, {', '.join(schema.ENDS)}."
            )
        return cls(order, *segments.count(is_first))

    @property
    def is_last(self) -> jax.Array:
        return jnp.roll(self.step == 0, -1)

    @property
    def count(self) -> jax.Array:
        return self.number[-1] + 1

    @property
    def horizon(self) -> jax.Array:
        """The length of the longest episode."""
        return self.step.max() + 1

    def resample(self, key: jax.Array) -> jax.Array:
        """How often each row comes up, when as many episodes are drawn with replacement."""
        size = len(self.step)
        picks = jax.random.randint(key, (size,), 0, self.count)
        counts = jax.ops.segment_sum((jnp.arange(size) < self.count).astype(int), picks, size)
        return counts[self.number]

    def arrange(self, column: jax.Array) -> jax.Array:
        return column.reshape(-1)[self.order]

    def faults(self, batch: SampleBatch) -> dict[str, jax.Array]:
        """The arranged rows that cannot be the next step of their episode, by cause."""
        before = self.order[jnp.maximum(ordering.row_numbers(batch.count), 1) - 1]
        follows, ended, advance = self.step > 0, _ended(batch)[before], jnp.array(1)
        if "t" in batch:
            advance = self.arrange(batch["t"]) - batch["t"].ravel()[before]
        agents = ", as agents that share a policy do" * ("agent_index" in batch)
        return {
            f"repeats the eps_id and t of another{agents}": follows & (advance <= 0),
            "comes after a gap in its episode's t": follows & (advance > 1),
            "shares its eps_id with an episode that has ended": follows & ended,
        }

    def cumsum(self, x: jax.Array) -> jax.Array:
        """Running sums that restart with each episode. One episode never affects another's."""
        return segments.cumsum(x, self.step)

    def moments_of_sums(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and standard deviation, over episodes, of the sum of `x` in each."""
        return self.describe(x, lambda sums, real: (sums.mean(where=real), sums.std(where=real)))

    def describe(self, x: jax.Array, statistic: Callable[[jax.Array, jax.Array], Any]) -> Any:
        """`statistic(sums, real)` of each episode's sum of `x`. Padding is not `real`."""

        def padded(room: int) -> Any:
            sums = jax.ops.segment_sum(x, self.number, room, indices_are_sorted=True)
            return statistic(sums, jnp.arange(room) < self.count)

        return segments.with_room(self.count, len(x), padded)


def _ended(batch: SampleBatch) -> jax.Array:
    """Whether each row of the flattened batch ends its episode."""
    ended = jnp.zeros(batch.count, bool)
    for name in schema.ENDS:
        if name in batch:
            ended |= batch[name].ravel() != 0
    return ended
