"""The scalar graph: pure operations on single numbers, nested in regions that may repeat."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt

BOOL = np.dtype(bool)
INDEX = np.dtype(np.int32)
ROW = np.dtype("V1")  # the number of a row, which all lanes share
COLUMN = np.dtype("V2")  # something in memory: see `tables`

Nodes = npt.NDArray[Any]
"""An array of `Node`: what one jaxpr variable becomes."""


class UnsupportedError(NotImplementedError):
    """The function uses something that the compiler cannot translate."""


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Node:
    """One scalar.

    `op` is an operation on `args`, or a source, told apart by what `value` holds:
    "const" (a NumPy scalar), "data" (a NumPy array), "input" (argument number and flat position),
    "param" and "result" (the `Carry` whose value it is inside and after a region), "table" (its
    `Storage`), and "index" and "taken" (the sweep whose pass and lanes they are).
    """

    op: str
    dtype: np.dtype
    args: tuple[Node, ...]
    value: Any
    region: Region
    serial: int
    is_real: bool = False  # whether it follows the rules of real numbers, where 0 * NaN is 0

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    def equals(self, number: float) -> bool:
        """Whether this is known to be the constant `number`."""
        return self.op == "const" and self.value == number


@dataclasses.dataclass(eq=False, slots=True)
class Carry:
    """A value that `region` updates: `init` at first, then `next` after each pass."""

    region: Region
    init: Node
    next: Node


@dataclasses.dataclass(frozen=True)
class Storage:
    rows: int
    dtype: np.dtype
    is_cleared: bool


@dataclasses.dataclass(eq=False, repr=False)
class Region:
    """Code that a lane runs if `enter` holds, and then for as long as `again` does.

    A branch is a region whose `again` is false. The root region has neither. A sweep runs once
    for each pass in `enter`, which is their number or a "list".
    """

    parent: Region | None = None
    depth: int = 0
    is_open: bool = True
    is_sweep: bool = False
    is_counted: bool = False  # whether every lane makes the same passes, and at least one
    enter: Node = dataclasses.field(init=False)
    again: Node = dataclasses.field(init=False)


class Graph:
    """Makes nodes, and returns the existing one for an operation that it has already seen."""

    def __init__(self) -> None:
        self.root = Region()
        self.current = self.root
        self._floor = self.root
        self._seen: dict[tuple[object, ...], Node] = {}
        self._count = 0
        self.packed: dict[tuple[object, ...], list[Node]] = {}  # by `tables.columns_of`
        self.calls: dict[tuple[object, ...], list[Nodes]] = {}  # by `interpret.run_program`

    def const(self, number: Any, dtype: np.dtype) -> Node:
        value = dtype.type(number)
        key = (dtype, value.tobytes())
        if key not in self._seen:
            self._seen[key] = self.source("const", dtype, value, self.root)
        return self._seen[key]

    def data(self, array: np.ndarray) -> Node:
        """An array of constants, for the operations that index one."""
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._seen:
            self._seen[key] = self.source("data", COLUMN, array, self.root)
        return self._seen[key]

    def source(self, op: str, dtype: np.dtype, value: Any, region: Region, *args: Node) -> Node:
        """A node that equals no other."""
        self._count += 1
        return Node(op, dtype, args, value, region, self._count)

    def node(self, op: str, dtype: np.dtype, *args: Node) -> Node:
        """`op(*args)`, placed outside every loop that it does not depend on."""
        key = (op, dtype, args)
        node = self._seen.get(key)
        if node is None or not node.region.is_open:
            self._count += 1
            node = self._seen[key] = Node(op, dtype, args, None, self.home(*args), self._count)
        return node

    def home(self, *args: Node) -> Region:
        """The outermost region in which an operation on `args` can be."""
        region = self._floor
        for arg in args:
            if arg.region.depth > region.depth:
                region = arg.region
        return region

    @contextmanager
    def region(self, *, hoist: bool) -> Iterator[Region]:
        """Opens a region. Work leaves it only if `hoist`: good for a loop, bad for a branch."""
        outer, floor = self.current, self._floor
        self.current = region = Region(outer, outer.depth + 1)
        self._floor = floor if hoist else region
        yield region
        region.is_open = False
        self.current, self._floor = outer, floor
