"""Episodes of any lengths on one axis of rows, so that memory grows with rows alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxrl.batch import SampleBatch, schema
from jaxrl.ope import ordering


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
        rows, order = batch.flatten(), jnp.arange(batch.count)
        if "eps_id" in rows:
            order = ordering.by_id_and_time(rows["eps_id"], rows.get("t", order))
            ids = rows["eps_id"][order]
            is_first = (ids != jnp.roll(ids, 1)).at[0].set(True)
        elif rows.keys() & {"t", *schema.ENDS} or len(batch.shape) > 1:
            is_first = (order % batch.shape[-1] == 0) | jnp.roll(_ended(batch), 1)
            if "t" in rows:
                is_first |= rows["t"] <= jnp.roll(rows["t"], 1)
        else:
            raise ValueError(
                "The batch does not say where episodes end. It needs one of the columns "
                f"eps_id, t, {', '.join(schema.ENDS)}."
            )
        return cls(order, *ordering.count_runs(is_first))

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
        follows, time = self.step > 0, self.arrange(batch["t"]) if "t" in batch else self.step
        advance, ended = time - jnp.roll(time, 1), self.arrange(_ended(batch))
        agents = ", as agents that share a policy do" * ("agent_index" in batch)
        return {
            f"repeats the eps_id and t of another{agents}": follows & (advance <= 0),
            "comes after a gap in its episode's t": follows & (advance > 1),
            "shares its eps_id with an episode that has ended": follows & jnp.roll(ended, 1),
        }

    def cumsum(self, x: jax.Array) -> jax.Array:
        """Running sums that restart with each episode. One episode never affects another's."""
        return accumulate(jnp.add, x, self.step, self.step.max())

    def moments_of_sums(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and standard deviation, over episodes, of the sum of `x` in each."""
        mean, sums = x.sum() / self.count, jax.ops.segment_sum(x, self.number, len(x))
        return mean, jnp.std(sums, where=jnp.arange(len(x)) < self.count)


def _ended(batch: SampleBatch) -> jax.Array:
    """Whether each row of the flattened batch ends its episode."""
    ended = jnp.zeros(batch.count, bool)
    for name in schema.ENDS:
        if name in batch:
            ended |= batch[name].ravel() != 0
    return ended


def accumulate(
    combine: Callable[[jax.Array, jax.Array], jax.Array],
    x: jax.Array,
    behind: jax.Array,
    reach: ArrayLike,
) -> jax.Array:
    """Combines each item of the last axis with the `behind` before it, of which `reach` matter.

    Each pass doubles the span. Unlike `associative_scan`, that compiles one body for all passes.
    """
    places = jnp.arange(x.shape[-1])

    def widen(x: jax.Array, span: jax.Array) -> jax.Array:
        return jnp.where(behind >= span, combine(x[..., jnp.maximum(places - span, 0)], x), x)

    def one_pass(x: jax.Array, span: jax.Array) -> tuple[jax.Array, None]:
        return jax.lax.cond(span <= reach, widen, lambda x, _: x, x, span), None

    return jax.lax.scan(one_pass, x, 2 ** jnp.arange((len(places) - 1).bit_length()))[0]
