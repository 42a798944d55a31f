"""Reads the tables that all pixels share, in the form that a kernel turns into plain loads."""

import jax
from jax.typing import ArrayLike

from jaxrl._core.types import PyTree


def row(table: PyTree, number: ArrayLike) -> PyTree:
    """That row of each array."""

    def read(x: jax.Array) -> jax.Array:
        return jax.lax.dynamic_index_in_dim(x, number, keepdims=False, allow_negative_indices=False)

    return jax.tree.map(read, table)
