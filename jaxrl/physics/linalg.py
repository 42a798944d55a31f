"""Linear algebra in plain JAX.

On a CPU, a batched call to LAPACK waits for XLA's threads while it holds one of them, so as many
calls at once as there are cores never end.
"""

import jax
import jax.numpy as jnp


def dot(x: jax.Array, y: jax.Array, axes: int = 1) -> jax.Array:
    """`jnp.tensordot`, which keeps float64 under `vmap` even when x64 mode has ended."""
    summed = tuple(range(x.ndim - axes, x.ndim)), tuple(range(axes))
    return jax.lax.dot_general(x, y, (summed, ((), ())))


def solve(matrix: jax.Array, right: jax.Array, *, symmetric: bool = True) -> jax.Array:
    """Solves a positive definite system, (n, n), for a vector or for columns, (n, ...).

    It eliminates from the last row up, so a tree's zeros stay zeros. Of a symmetric matrix, only
    the lower triangle is read.
    """
    rows = []
    for k in reversed(range(len(matrix))):
        inverse = 1 / matrix[k, k]
        row, value = matrix[k, :k] * inverse, right[k] * inverse
        column = matrix[k, :k] if symmetric else matrix[:k, k]
        matrix = matrix[:k, :k] - column[:, None] * row
        right = right[:k] - dot(column, value, 0)
        rows.append((row, value))
    for row, value in reversed(rows):
        right = jnp.concatenate([right, (value - dot(row, right))[None]])
    return right
