"""Arrays that all lanes of a kernel share. They stay in XLA's buffers, and may be large."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import batching, mlir

from jaxrl.fuse import indexing
from jaxrl.fuse.graph import BOOL, INDEX, Node, Nodes
from jaxrl.fuse.ir import Writer, scalar_type, splat
from jaxrl.fuse.simplify import Builder, each, pack

OPS = frozenset({"offset", "shared", "tile_max"})

TILE_MAX = core.Primitive("tile_max")
TILE_MAX.def_abstract_eval(lambda x: x)
TILE_MAX.def_impl(lambda x: x)
mlir.register_lowering(TILE_MAX, lambda _, x: [x])
batching.defvectorized(TILE_MAX)


def tile_max(x: jax.Array) -> jax.Array:
    """An int32 itself or, in a kernel, its greatest value in any lane, whether that runs or not.

    A loop that handles one such value at a time reads a single row of a table for all its lanes.
    """
    return TILE_MAX.bind(x)


@dataclasses.dataclass(frozen=True, eq=False)
class Shared:
    """The value of a jaxpr's argument, which lies at the pointer `%shared<number>`.

    `dynamic_slice` loads rows of it. To any other rule it becomes an array of loads.
    """

    g: Builder
    number: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __array__(self, dtype: object = None, copy: object = None) -> Nodes:
        return self.rows(self.g.const(0, INDEX), self.shape)

    def rows(self, first: Node, shape: Sequence[int]) -> Nodes:
        """An array of `shape` from the row `first` on, or from the nearest that has room."""
        g, stride = self.g, math.prod(self.shape[1:])
        last = self.shape[0] - shape[0] if self.shape else 0
        if first.is_const:
            offset = g.const(np.clip(first.value, 0, last) * stride, INDEX)
        else:
            offset = g.node("offset", INDEX, first, g.const(last, INDEX), g.const(stride, INDEX))
        number, places = g.const(self.number, INDEX), range(math.prod(shape))
        loads = (g.node("shared", self.dtype, number, offset, g.const(i, INDEX)) for i in places)
        return pack(loads, tuple(shape))


def _dynamic_slice(g: Builder, x: Any, *starts: Any, **params: Any) -> Nodes:
    sizes, starts = params["slice_sizes"], tuple(np.asarray(start, object) for start in starts)
    if isinstance(x, Shared) and tuple(sizes[1:]) == x.shape[1:]:
        return x.rows(g.convert(starts[0].item(), INDEX), sizes)
    return np.asarray(indexing.RULES["dynamic_slice"](g, np.asarray(x, object), *starts, **params))


RULES = {
    "dynamic_slice": _dynamic_slice,
    TILE_MAX.name: lambda g, x, **_: each(
        lambda y: g.node("tile_max", INDEX, y), np.asarray(x, object)
    ),
}


def write(w: Writer, node: Node, name: Callable[[Node], str]) -> str:
    """Writes one of `OPS`, and returns the name of its value."""
    indices = w.vector_type(INDEX)
    if node.op == "tile_max":
        most = w.call("i32", f"llvm.vector.reduce.smax.v{w.width}i32", indices, name(node.args[0]))
        return w.spread(INDEX, most)
    if node.op == "offset":
        row, last, stride = map(name, node.args)
        row = w.let(f"freeze {indices} {row}")  # a lane that is not running may hold anything
        row = w.call(indices, f"llvm.smax.v{w.width}i32", indices, row, splat(INDEX.type(0)))
        row = w.call(indices, f"llvm.smin.v{w.width}i32", indices, row, last)
        return w.let(f"mul {indices} {row}, {stride}")

    number, offset, place = node.args
    kind = "i8" if node.dtype == BOOL else scalar_type(node.dtype)
    start = w.let(f"getelementptr {kind}, ptr %shared{number.value}, i64 {place.value}")

    def load(lane: int) -> str:
        index = w.let(f"extractelement {indices} {name(offset)}, i32 {lane}")
        address = w.let(
            f"getelementptr {kind}, ptr {start}, i64 {w.let(f'zext i32 {index} to i64')}"
        )
        value = w.let(f"load {kind}, ptr {address}")
        return w.let(f"trunc i8 {value} to i1") if node.dtype == BOOL else value

    if _is_uniform(offset):
        return w.spread(node.dtype, load(0))
    return w.vector(node.dtype, map(load, range(w.width)))


def _is_uniform(node: Node) -> bool:
    """Whether it is plainly the same in every lane, as the counter of a `fori_loop` is."""
    if node.op in ("offset", "shared"):
        return all(map(_is_uniform, node.args))
    if node.op != "param":
        return node.op in ("const", "tile_max")
    init, step = node.value.init, node.value.next
    counts = step.op == "add" and step.args[0] is node and step.args[1].is_const
    return node.value.region.is_counted and init.is_const and counts
