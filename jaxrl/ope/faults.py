"""What is wrong with a batch, as data, since nothing can raise under `jit`."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl._core.types import Tree
from jaxrl.batch import SampleBatch
from jaxrl.ope.episodes import Episodes

Faults = dict[str, jax.Array]
"""For each thing that can be wrong with a row, the arranged rows that it is wrong with."""


class RowError(struct.PyTreeNode):
    """If any row has `failed`, the first of `causes` that one has, and that row."""

    failed: jax.Array
    cause: jax.Array
    row: jax.Array
    causes: tuple[str, ...] = struct.field(pytree_node=False)

    @classmethod
    def find(cls, faults: Faults, order: jax.Array) -> Self:
        """From faults in which causes precede their effects. `order` numbers their rows."""
        codes = jnp.full(len(order), len(faults), jnp.int8)
        for code, where in reversed(list(enumerate(faults.values()))):
            codes = jnp.where(where, code, codes)
        cause = codes.min()
        row = jax.lax.cond(cause < len(faults), jnp.argmin, lambda _: jnp.zeros((), int), codes)
        return cls(cause < len(faults), cause, order[row], tuple(faults))

    def throw(self, batch: SampleBatch) -> None:
        """Raises for a fault, unless it is being traced."""
        if not isinstance(self.failed, jax.core.Tracer) and self.failed:
            place = ", ".join(map(str, np.unravel_index(int(self.row), batch.shape)))
            raise ValueError(f"Row {place} of the batch {self.causes[int(self.cause)]}.")


def nan_if(failed: jax.Array, tree: Tree) -> Tree:
    """Makes every float NaN if there is a fault."""

    def mask(x: jax.Array) -> jax.Array:
        return jnp.where(failed, jnp.nan, x) if jnp.issubdtype(x.dtype, jnp.floating) else x

    return jax.tree.map(mask, tree)


def of_any_batch(rewards: jax.Array, batch: SampleBatch, episodes: Episodes) -> Faults:
    """The faults that no estimator or model can pass over. `rewards` are arranged."""
    return {"has a reward that is not finite": ~jnp.isfinite(rewards)} | episodes.faults(batch)
