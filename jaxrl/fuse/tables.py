"""Arrays that a kernel keeps in memory, so that a loop can choose their rows.

In the graph, a column of a table is a value like any other: "store" makes a new version of it,
and "load" reads one. Each version is stored over the last, which nothing may read afterwards. A
row's number is the same in every lane, so every access moves a whole vector.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from jaxrl.fuse.graph import BOOL, COLUMN, INDEX, ROW, Node, Nodes, Region, Storage
from jaxrl.fuse.simplify import Builder, pack


def allocate(
    g: Builder, region: Region, rows: int, dtype: np.dtype, count: int, *, is_cleared: bool
) -> list[Node]:
    """`count` columns, made anew on each pass of `region`."""
    table = g.source("table", COLUMN, Storage(rows, dtype, is_cleared), region)
    return [g.source("column", COLUMN, None, region, table) for _ in range(count)]


def plus(g: Builder, x: Node, y: Node) -> Node:
    return g("or" if x.dtype == BOOL else "add", x, y)


def rows_at(g: Builder, ids: np.ndarray, index: Node) -> list[Node]:
    """The numbers in `ids[index]`."""
    ids = ids.reshape(len(ids), -1).astype(INDEX)
    if ids.shape[1] > 1:  # wide rows often repeat
        ids, inverse = np.unique(ids, axis=0, return_inverse=True)
        (index,) = rows_at(g, inverse, index)

    def row(position: int, numbers: np.ndarray) -> Node:
        if (numbers == numbers[0]).all():
            return g.const(numbers[0], INDEX)
        if (numbers == np.arange(len(numbers))).all():
            return index
        return g.node("row", ROW, g.data(ids), index, g.const(position, INDEX))

    return [row(*x) for x in enumerate(ids.T)]


def store(g: Builder, values: Nodes) -> list[Node]:
    """The columns of a new table, which is outside the loops that `values` do not depend on."""
    region, dtype = g.home(*values.flat), values.flat[0].dtype
    columns = allocate(g, region, len(values), dtype, values.shape[1], is_cleared=False)
    for (row, field), value in np.ndenumerate(values):
        args = columns[field], g.const(row, INDEX), value
        columns[field] = g.source("store", COLUMN, None, region, *args)
    return columns


def columns_of(g: Builder, values: Nodes) -> list[Node]:
    """`store`, for a table that is only read, and so can be shared."""
    key = values.shape, *values.flat
    if key not in g.packed or not g.packed[key][0].region.is_open:
        g.packed[key] = store(g, values)
    return g.packed[key]


def read_nodes(g: Builder, array: Nodes, ids: np.ndarray, index: Node) -> Nodes:
    """`array[ids[index]]`. A field that is the same in every row stays in its register."""
    used, inverse = np.unique(ids, return_inverse=True)
    values = array.reshape(len(array), -1)[used]
    varies = (values != values[0]).any(axis=0)
    is_known = np.array([all(x.is_const for x in field) for field in values.T], bool)
    known, stored = np.flatnonzero(varies & is_known), np.flatnonzero(varies & ~is_known)

    rows, dtype = rows_at(g, inverse.reshape(ids.shape), index), values.flat[0].dtype
    result = np.tile(values[0], (len(rows), 1))
    data = g.data(np.array([[x.value for x in row] for row in values[:, known]], dtype))
    columns = columns_of(g, values[:, stored]) if len(stored) else []
    for fields, row in zip(result, rows, strict=True):
        positions = (g.const(i, INDEX) for i in range(len(known)))
        fields[known] = [g.node("constant", dtype, data, row, i) for i in positions]
        fields[stored] = [g.node("load", dtype, column, row) for column in columns]
    return result.reshape(ids.shape[1:] + array.shape[1:])


@dataclasses.dataclass(eq=False)
class Table:
    """What some sweeps have added to an array of zeros.

    Clearing a large table would cost more than the sweeps. So if no row is written twice, only
    a column of `flags` is cleared, which tells the rows that hold something.
    """

    dtype: np.dtype
    columns: list[Node]
    flags: Node | None
    is_written: np.ndarray  # [rows]: whether a sweep may have written each
    constants: list[Node | None]  # for each column, the one value that every sweep writes to it
    writer: object = None  # stands for the mask and ids of the sweep, if there was only one
    is_read: bool = False
    is_overwritten: bool = False

    def read(self, g: Builder, row: Node, *, is_certain: bool = False) -> list[Node]:
        """One row's fields. If `is_certain`, the lanes that matter have written it."""
        assert not self.is_overwritten, "a table was read after a sweep had added to it"
        self.is_read, zero = True, g.const(0, self.dtype)
        if row.is_const and not self.is_written[row.value]:
            return [zero] * len(self.columns)
        pairs = zip(self.constants, self.columns, strict=True)
        fields = [known or g.node("load", self.dtype, column, row) for known, column in pairs]
        if self.flags is None or is_certain:
            return fields
        flag = g.node("load", BOOL, self.flags, row)
        return [g.select(flag, x, zero) for x in fields]


@dataclasses.dataclass(frozen=True, eq=False)
class Stored:
    """The value of a jaxpr's variable, as a sum of tables and of arrays of nodes.

    A sweep reads it a row at a time. To any other rule it becomes an array of loads.
    """

    g: Builder
    shape: tuple[int, ...]
    parts: Sequence[Table | Nodes]

    def __array__(self, dtype: object = None, copy: object = None) -> Nodes:
        def whole(part: Table | Nodes) -> Nodes:
            if not isinstance(part, Table):
                return part
            rows = (self.g.const(i, INDEX) for i in range(len(part.is_written)))
            return pack((x for row in rows for x in part.read(self.g, row)), self.shape)

        return self._sum([whole(part) for part in self.parts])

    def read(self, ids: np.ndarray, index: Node, reader: object) -> Nodes:
        """`self[ids[index]]`. `reader` stands for the mask and ids, as a table's `writer` does."""

        def rows(part: Table | Nodes) -> Nodes:
            if not isinstance(part, Table):
                return read_nodes(self.g, part, ids, index)
            read = functools.partial(part.read, self.g, is_certain=part.writer == reader)
            fields = (x for row in rows_at(self.g, ids, index) for x in read(row))
            return pack(fields, ids.shape[1:] + self.shape[1:])

        return self._sum([rows(part) for part in self.parts])

    def _sum(self, arrays: Sequence[Nodes]) -> Nodes:
        add = np.frompyfunc(functools.partial(plus, self.g), 2, 1)
        return np.asarray(functools.reduce(add, arrays), object)


def parts_of(value: Stored | Nodes) -> list[Table | Nodes]:
    """The terms of an array that are not known to be zero."""
    if isinstance(value, Stored):
        return list(value.parts)
    return [] if all(x.equals(0) for x in value.flat) else [value]


def blank(g: Builder, shape: Sequence[int], dtype: np.dtype, *, has_flags: bool) -> Table:
    """A table for an array of zeros."""
    rows, count = shape[0], math.prod(shape[1:])
    columns = allocate(g, g.current, rows, dtype, count, is_cleared=not has_flags)
    flags = allocate(g, g.current, rows, BOOL, 1, is_cleared=True)[0] if has_flags else None
    return Table(dtype, columns, flags, np.zeros(rows, bool), [None] * count)
