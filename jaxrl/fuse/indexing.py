"""Rules for gathers, scatters and dynamic slices.

A constant index only moves nodes. Any other becomes a chain of selects over its values or, in a
long vector of constants, a load in each lane.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax import lax

from jaxrl.fuse.graph import BOOL, INDEX, Node, Nodes
from jaxrl.fuse.primitives import DType, Rule
from jaxrl.fuse.simplify import Builder, each

_LONGEST_CHAIN = 64


def _windows(
    g: Builder, shape: Sequence[int], starts: Sequence[Node], sizes: Sequence[int], *, clamp: bool
) -> Iterator[tuple[Node, tuple[Any, ...]]]:
    """Each place where a window could lie within `shape`, with the condition that it does."""
    choices = []
    for length, start, size in zip(shape, starts, sizes, strict=True):
        last = length - size
        start = g.convert(start, INDEX) if start.dtype.itemsize < INDEX.itemsize else start
        if clamp:
            start = g("min", g("max", start, g.like(start, 0)), g.like(start, last))
        if start.is_const:
            places = [int(start.value)] if 0 <= start.value <= last else []
        else:
            places = list(range(last + 1))
        choices.append([(g("eq", start, g.like(start, i)), slice(i, i + size)) for i in places])
    for choice in itertools.product(*choices):
        conditions = (condition for condition, _ in choice)
        here = functools.reduce(functools.partial(g, "and"), conditions, g.const(True, BOOL))
        yield here, (*(window for _, window in choice), ...)


def _read(
    g: Builder, x: Nodes, starts: Sequence[Node], sizes: Sequence[int], fill: Node | None = None
) -> Nodes:
    """A window of `x`. Out of bounds it is `fill`, or with no `fill` it is moved inside."""
    result = np.full(sizes, fill, object)
    for number, (here, window) in enumerate(_windows(g, x.shape, starts, sizes, clamp=not fill)):
        if here.is_const or (number == 0 and not fill):
            result = x[window]
        else:
            result = each(functools.partial(g.select, here), x[window], result)
    return result


def _look_up(g: Builder, data: Node, index: Node, fill: Node | None) -> Node:
    """`_read`, for one element of a vector of constants."""
    index = g.convert(index, INDEX) if index.dtype.itemsize < INDEX.itemsize else index
    inside = g("min", g("max", index, g.like(index, 0)), g.like(index, len(data.value) - 1))
    value = g.node("gather", data.value.dtype, data, g.convert(inside, INDEX))
    return g.select(g("eq", index, inside), value, fill) if fill else value


def _write(
    g: Builder, x: Nodes, update: Nodes, starts: Sequence[Node], op: str | None, *, clamp: bool
) -> None:
    """Combines a window of `x` with `update` through `op`, or replaces it, in place."""
    for here, window in _windows(g, x.shape, starts, update.shape, clamp=clamp):
        new = update if op is None else each(functools.partial(g, op), x[window], update)
        x[window] = each(functools.partial(g.select, here), new, x[window])


def _starts(
    g: Builder,
    rank: int,
    indices: Nodes,
    indexed_axes: Sequence[int],
    batch_axes: Sequence[int],
    batch_axes_of_indices: Sequence[int],
) -> Iterator[tuple[Any, list[Node]]]:
    """Each position in a gather's or scatter's indices, with the corner of its window."""
    for position in np.ndindex(indices.shape[:-1]):
        corner = dict(zip(indexed_axes, indices[position], strict=True))
        for axis, source in zip(batch_axes, batch_axes_of_indices, strict=True):
            corner[axis] = g.const(position[source], INDEX)
        yield (*position, ...), [corner.get(axis, g.const(0, INDEX)) for axis in range(rank)]


def _gather(g: Builder, x: Nodes, indices: Nodes, *, dtype: DType, **params: Any) -> Nodes:
    dims, sizes = params["dimension_numbers"], params["slice_sizes"]
    fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    fill = g.const(params["fill_value"], dtype) if fills else None
    batch_axes = dims.operand_batching_dims, dims.start_indices_batching_dims

    is_long = tuple(sizes) == (1,) and len(x) > _LONGEST_CHAIN and all(y.is_const for y in x)
    data = g.data(np.array([y.value for y in x])) if is_long else None

    result = np.empty((*indices.shape[:-1], *sizes), object)
    for position, corner in _starts(g, x.ndim, indices, dims.start_index_map, *batch_axes):
        if data and not corner[0].is_const:
            result[position] = _look_up(g, data, corner[0], fill)
        else:
            result[position] = _read(g, x, corner, sizes, fill)

    lead = indices.ndim - 1
    dropped = (*dims.collapsed_slice_dims, *dims.operand_batching_dims)
    result = result.squeeze(tuple(lead + axis for axis in dropped))
    return np.moveaxis(result, range(lead, result.ndim), dims.offset_dims)


def _scatter(op: str | None) -> Rule:
    def rule(g: Builder, x: Nodes, indices: Nodes, updates: Nodes, **params: Any) -> Nodes:
        dims, clamp = params["dimension_numbers"], params["mode"] == lax.GatherScatterMode.CLIP
        batch_axes = dims.operand_batching_dims, dims.scatter_indices_batching_dims
        lead = indices.ndim - 1
        inserted = (*dims.inserted_window_dims, *dims.operand_batching_dims)
        updates = np.moveaxis(updates, dims.update_window_dims, range(lead, updates.ndim))
        updates = np.expand_dims(updates, tuple(lead + axis for axis in inserted))

        result = x.copy()
        indexed_axes = dims.scatter_dims_to_operand_dims
        for position, corner in _starts(g, x.ndim, indices, indexed_axes, *batch_axes):
            _write(g, result, updates[position], corner, op, clamp=clamp)
        return result

    return rule


def _dynamic_slice(
    g: Builder, x: Nodes, *starts: Nodes, slice_sizes: Sequence[int], **_: object
) -> Nodes:
    return _read(g, x, [start.item() for start in starts], slice_sizes)


def _dynamic_update_slice(
    g: Builder, x: Nodes, update: Nodes, *starts: Nodes, **_: object
) -> Nodes:
    result = x.copy()
    _write(g, result, update, [start.item() for start in starts], None, clamp=True)
    return result


RULES: dict[str, Rule] = {
    "gather": _gather,
    "scatter": _scatter(None),
    "scatter-add": _scatter("add"),
    "scatter-mul": _scatter("mul"),
    "scatter-min": _scatter("min"),
    "scatter-max": _scatter("max"),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
}
