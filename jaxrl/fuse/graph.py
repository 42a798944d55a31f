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

Nodes = npt.NDArray[Any]
"""An array of `Node`: what one jaxpr variable becomes."""


class UnsupportedError(NotImplementedError):
    """The function uses something that the compiler cannot translate."""


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Node:
    """One scalar.

    `op` is an operation on `args`, or one of four sources, told apart by what `value` holds:
    "const" (a NumPy scalar), "input" (argument number and flat position), and "param" and
    "result" (the `Carry` whose value it is inside and after a region).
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


@dataclasses.dataclass(eq=False, repr=False)
class Region:
    """Code that a lane runs if `enter` holds, and then for as long as `again` does.

    A branch is a region whose `again` is false. The root region has neither.
    """

    parent: Region | None = None
    depth: int = 0
    is_open: bool = True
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

    def const(self, number: Any, dtype: np.dtype) -> Node:
        value = dtype.type(number)
        key = (dtype, value.tobytes())
        if key not in self._seen:
            self._seen[key] = self.source("const", dtype, value, self.root)
        return self._seen[key]

    def source(self, op: str, dtype: np.dtype, value: Any, region: Region) -> Node:
        self._count += 1
        return Node(op, dtype, (), value, region, self._count)

    def node(self, op: str, dtype: np.dtype, *args: Node) -> Node:
        """`op(*args)`, placed outside every loop that it does not depend on."""
        key = (op, dtype, args)
        node = self._seen.get(key)
        if node is None or not node.region.is_open:
            region = self._floor
            for arg in args:
                if arg.region.depth > region.depth:
                    region = arg.region
            self._count += 1
            node = self._seen[key] = Node(op, dtype, args, None, region, self._count)
        return node

    @contextmanager
    def region(self, *, hoist: bool) -> Iterator[Region]:
        """Opens a region. Work leaves it only if `hoist`: good for a loop, bad for a branch."""
        outer, floor = self.current, self._floor
        self.current = region = Region(outer, outer.depth + 1)
        self._floor = floor if hoist else region
        yield region
        region.is_open = False
        self.current, self._floor = outer, floor
