"""Rules for linear algebra, unrolled so that structural zeros cost nothing."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.fuse.graph import Nodes
from jaxrl.fuse.primitives import DType, Rule
from jaxrl.fuse.simplify import Builder, each, pack


def _dot_general(
    g: Builder,
    x: Nodes,
    y: Nodes,
    *,
    dimension_numbers: jax.lax.DotDimensionNumbers,
    dtype: DType,
    **_: object,
) -> Nodes:
    def stack_of_rows(
        array: Nodes, summed: Sequence[int], batch: Sequence[int]
    ) -> tuple[Nodes, list[int]]:
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        shapes = [[array.shape[axis] for axis in axes] for axes in (batch, free, summed)]
        array = each(lambda node: g.convert(node, dtype), array)
        rows = array.transpose(*batch, *free, *summed).reshape(list(map(math.prod, shapes)))
        return rows, shapes[1]

    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    xs, x_shape = stack_of_rows(x, x_summed, x_batch)
    ys, y_shape = stack_of_rows(y, y_summed, y_batch)
    zero = g.const(0, dtype)
    sums = (g.dot(u, v, zero) for us, vs in zip(xs, ys, strict=True) for u in us for v in vs)
    return pack(sums, (*(x.shape[axis] for axis in x_batch), *x_shape, *y_shape))


def _cholesky(g: Builder, a: Nodes, *, dtype: DType, **_: object) -> Nodes:
    """Reads the lower triangle. Where a matrix is not positive definite, NaN appears."""
    result = g.array(np.zeros(a.shape, dtype))
    zero, one = g.const(0, dtype), g.const(1, dtype)
    for index in np.ndindex(a.shape[:-2]):
        matrix, factor = a[index], result[index]
        for j in range(len(matrix)):
            rest = [
                g.sub(matrix[i, j], g.dot(factor[i, :j], factor[j, :j], zero))
                for i in range(j, len(matrix))
            ]
            factor[j, j] = g("sqrt", rest[0])
            inverse = g("div", one, factor[j, j])
            factor[j + 1 :, j] = [g("mul", entry, inverse) for entry in rest[1:]]
    return result


def _triangular_solve(g: Builder, a: Nodes, b: Nodes, *, dtype: DType, **params: Any) -> Nodes:
    # Through views, make every case a lower-triangular system on the left.
    result = b.copy()
    x, lower = result, params["lower"]
    if not params["left_side"]:
        x = x.swapaxes(-1, -2)
    if params["transpose_a"] == params["left_side"]:
        a, lower = a.swapaxes(-1, -2), not lower
    if not lower:
        a, x = a[..., ::-1, ::-1], x[..., ::-1, :]

    zero, one = g.const(0, dtype), g.const(1, dtype)
    for index in np.ndindex(a.shape[:-2]):
        for column in x[index].T:
            for i, row in enumerate(a[index]):
                inverse = one if params["unit_diagonal"] else g("div", one, row[i])
                column[i] = g("mul", g.sub(column[i], g.dot(row[:i], column[:i], zero)), inverse)
    return result


RULES: dict[str, Rule] = {
    "dot_general": _dot_general,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
}
