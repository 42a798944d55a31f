"""Linear algebra in plain JAX.

On a CPU, a batched call to LAPACK waits for XLA's threads while it holds one of them, so as many
calls at once as there are cores never end.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.fuse import Rows, sweep


def dot(x: jax.Array, y: jax.Array, axes: int = 1) -> jax.Array:
    """`jnp.tensordot`, which keeps float64 under `vmap` even when x64 mode has ended."""
    summed = tuple(range(x.ndim - axes, x.ndim)), tuple(range(axes))
    return jax.lax.dot_general(x, y, (summed, ((), ())))


def take(x: jax.Array, ids: np.ndarray) -> jax.Array:
    """`x[ids]`, whose transpose keeps float64 likewise."""
    return sweep(lambda rows: [rows], 1, [Rows(x, ids[None])], [Rows(None)], unroll=True)[0]


def solve(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """Solves a positive definite system, (n, n), for a vector or for columns, (n, ...).

    It need not be symmetric. It is eliminated from the last row up, so a tree's zeros stay zeros.
    """
    rows = []
    for k in reversed(range(len(matrix))):
        inverse = 1 / matrix[k, k]
        row, value = matrix[k, :k] * inverse, right[k] * inverse
        column = matrix[:k, k]
        matrix = matrix[:k, :k] - column[:, None] * row
        right = right[:k] - dot(column, value, 0)
        rows.append((row, value))
    for row, value in reversed(rows):
        right = jnp.concatenate([right, (value - dot(row, right))[None]])
    return right
