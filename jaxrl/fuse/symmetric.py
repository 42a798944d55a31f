"""Solves a positive definite system, as a JAX primitive.

Elimination goes from the last row up, so the zeros of a tree's matrix stay zeros. A kernel unrolls
it if that is short. Otherwise it loops, over the entries that are not zero in some lane.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxrl._core.types import PyTree
from jaxrl.fuse import elimination, tables
from jaxrl.fuse.graph import COLUMN, INDEX, Nodes
from jaxrl.fuse.simplify import Builder, pack

SOLVE = core.Primitive("solve_symmetric")

_MOST_UNROLLED = 2000  # multiplications


def solve_symmetric(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """`x` such that `matrix @ x` is `right`, (n,). Only the lower triangle is read."""
    return SOLVE.bind(matrix, right)


def translate(g: Builder, matrix: Nodes, right: Nodes, **_: object) -> Nodes:
    n, dtype = len(right), right[0].dtype
    if _work(np.array([[not x.equals(0) for x in row] for row in matrix])) <= _MOST_UNROLLED:
        return _unrolled(g, matrix.copy(), right.copy())
    size = n + -n % elimination.PANEL
    padded, side = g.array(np.eye(size, dtype=dtype)), g.array(np.zeros(size, dtype))
    padded[:n, :n], side[:n] = matrix, right
    values = np.concatenate([side, padded[np.tril_indices(size)]])
    (column,) = tables.store(g, values[:, None])
    solved = g.node("eliminate", COLUMN, column, g.const(size, INDEX))
    return pack((g.node("load", dtype, solved, g.const(i, INDEX)) for i in range(n)), (n,))


def _work(is_nonzero: np.ndarray) -> int:
    total = 0
    for k in reversed(range(len(is_nonzero))):
        row = is_nonzero[k, :k]
        is_nonzero[:k, :k] |= np.outer(row, row)
        total += row.sum() * (row.sum() + 1) // 2
    return total


def _unrolled(g: Builder, a: Nodes, x: Nodes) -> Nodes:
    for k in reversed(range(len(x))):
        inverse = g("div", g.like(a[k, k], 1), a[k, k])
        x[k], row = g("mul", x[k], inverse), a[k].copy()
        columns = [j for j in range(k) if not row[j].equals(0)]
        for place, i in enumerate(columns):
            a[k, i], x[i] = g("mul", row[i], inverse), g.sub(x[i], g("mul", row[i], x[k]))
            for j in columns[: place + 1]:
                a[i, j] = g.sub(a[i, j], g("mul", row[i], a[k, j]))
    for k in range(len(x)):
        x[k] = g.sub(x[k], g.dot(a[k, :k], x[:k], g.like(x[k], 0)))
    return x


def _in_xla(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """Without LAPACK, which on a CPU can deadlock on a batch."""
    with jax.enable_x64(right.dtype == jnp.float64):
        rows = []
        for k in reversed(range(len(matrix))):
            inverse = 1 / matrix[k, k]
            row, value = matrix[k, :k] * inverse, right[k] * inverse
            right = right[:k] - matrix[k, :k] * value
            matrix = matrix[:k, :k] - matrix[k, :k, None] * row[None]
            rows.append((row, value))
        for row, value in reversed(rows):
            right = jnp.append(right, value - jnp.sum(row * right))
        return right


def _through_matrix(change: jax.Array, x: jax.Array, matrix: jax.Array, _: jax.Array) -> jax.Array:
    with jax.enable_x64(x.dtype == jnp.float64):
        whole = jnp.where(np.tri(len(x), dtype=bool), change, change.T)
        return solve_symmetric(matrix, -jnp.sum(whole * x[None], axis=1))


def _add_batch_axis(args: PyTree, dims: PyTree) -> tuple[jax.Array, int]:
    return jax.vmap(_in_xla, tuple(dims))(*args), 0


SOLVE.def_impl(_in_xla)
SOLVE.def_abstract_eval(lambda _, right: jax.core.ShapedArray(right.shape, right.dtype))
mlir.register_lowering(SOLVE, mlir.lower_fun(_in_xla, multiple_results=False))
batching.primitive_batchers[SOLVE] = _add_batch_axis
ad.defjvp2(SOLVE, _through_matrix, lambda change, x, matrix, _: solve_symmetric(matrix, change))
ad.primitive_transposes[SOLVE] = lambda y, matrix, _: (None, solve_symmetric(matrix, y))
