"""What is wrong with a batch, as data, since nothing can raise under `jit`."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl._core.types import PyTree
from jaxrl.batch import SampleBatch
from jaxrl.ope.episodes import Episodes

Faults = dict[str, jax.Array]
"""For each thing that can be wrong with a row, the arranged rows that it is wrong with."""


class RowError(struct.PyTreeNode):
    """The first of `causes` that a row has, and that row. With none, `cause` is past their end."""

    cause: jax.Array
    row: jax.Array
    causes: tuple[str, ...] = struct.field(pytree_node=False)

    @classmethod
    def find(cls, batch: SampleBatch, episodes: Episodes, more: Faults) -> Self:
        """From the faults of any batch, and then `more`, in which causes precede their effects."""
        rewards = episodes.arrange(batch["rewards"])
        faults = {"has a reward that is not finite": ~jnp.isfinite(rewards)}
        faults |= episodes.faults(batch) | more
        codes = jnp.full(batch.count, len(faults), jnp.int8)
        for code, where in reversed(list(enumerate(faults.values()))):
            codes = jnp.where(where, code, codes)
        cause = codes.min()
        row = jax.lax.cond(cause < len(faults), jnp.argmin, lambda _: jnp.zeros((), int), codes)
        return cls(cause, episodes.order[row], tuple(faults))

    def throw(self, batch: SampleBatch) -> None:
        """Raises for a fault, unless it is being traced."""
        if not isinstance(self.cause, jax.core.Tracer) and int(self.cause) < len(self.causes):
            place = ", ".join(map(str, np.unravel_index(int(self.row), batch.shape)))
            raise ValueError(f"Row {place} of the batch {self.causes[int(self.cause)]}.")

    def nan_if_failed(self, tree: PyTree) -> PyTree:
        """Makes every float NaN if there is a fault."""

        def mask(x: jax.Array) -> jax.Array:
            is_float = jnp.issubdtype(x.dtype, jnp.floating)
            return jnp.where(self.cause < len(self.causes), jnp.nan, x) if is_float else x

        return jax.tree.map(mask, tree)
