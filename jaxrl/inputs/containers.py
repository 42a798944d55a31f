"""The kinds of data that a predictor takes. Each gives columns, and takes actions back."""

from __future__ import annotations

import abc
import collections
import functools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from jaxrl._core.types import Cells, PyTree, Tabular
from jaxrl.inputs import features
from jaxrl.inputs.columns import VECTOR, Column, Columns
from jaxrl.policies.layout import named_leaves
from jaxrl.tables import arrow, headers

Outputs = dict[str, PyTree]
"""`action`, of arrays [rows, ...], and perhaps `action_logp` [rows]."""


class Container(abc.ABC):
    """Data with `size` rows. `entries` are its own columns, of which records have many fields."""

    def __init__(self, data: Tabular, size: int, entries: Iterable[tuple[Hashable, Cells]]) -> None:
        self.data, self.size = data, size
        self._entries = [(str(label), column) for label, column in entries]
        self.fields = [field for entry in self._entries for field in _fields(*entry)]

    @abc.abstractmethod
    def result(self, outputs: Outputs, kept: Sequence[int]) -> Tabular:
        """Data of the same kind: the entries at the positions `kept`, and then `outputs`."""

    def names(self, kept: Collection[int]) -> PyTree:
        """The observation that these rows suggest, as a tree of column names. "" is one array."""
        return ""

    def place(self, row: int) -> str:
        return f"Row {row}"

    def is_reordered_in(self, other: Container) -> bool:
        """As far as an index tells."""
        return False

    def columns(self, start: int, stop: int, kept: Collection[int] = ()) -> Columns:
        spare = {self._entries[position][0] for position in kept} | {"__index_level_0__"}
        columns: Columns = {}
        for name, column in self.fields:
            read = functools.partial(self.read, name, column, slice(start, stop))
            read = functools.partial(_refuse_twins, name) if name in columns else read
            columns[name] = Column(read, "spare" if name in spare else "any")
        return columns

    def positions(self, keep: Iterable[Hashable]) -> list[int]:
        """Of the entries with these names."""
        names, positions = [name for name, _ in self._entries], []
        for name in map(str, keep):
            found = [i for i, x in enumerate(names) if x == name] or [
                i for i, x in enumerate(names) if headers.plain(x) == headers.plain(name)
            ]
            if not found:
                raise headers.missing(name, names)
            if len(found) > 1:
                _refuse_twins(name)
            positions += found
        return list(dict.fromkeys(positions))

    def read(self, name: str, column: Cells, rows: slice) -> np.ndarray:
        """Those rows of one of `fields`, as finite numbers."""
        return features.read(name, column[rows])


class Array(Container):
    def __init__(self, data: Tabular) -> None:
        array = _on_host("The data", data)
        fields = getattr(getattr(array, "dtype", None), "names", None)
        entries = [(name, array[name]) for name in fields] if fields else [(VECTOR, array)]
        super().__init__(data, len(array), entries)

    def positions(self, keep: Iterable[Hashable]) -> list[int]:
        if list(keep):
            raise ValueError("An array has no columns to keep.")
        return []

    def result(self, outputs: Outputs, kept: Sequence[int]) -> Tabular:
        arrays = tuple(_like(self.data, x) for x in outputs.values())
        return arrays if len(arrays) > 1 else arrays[0]


class Dict(Container):
    def __init__(self, data: Mapping[Any, Cells]) -> None:
        super().__init__(data, 0, data.items())
        sizes = {name: len(column) for name, column in self.fields}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"Every array needs the same number of rows, and they have {sizes}.")
        self.size = max(sizes.values(), default=0)

    def names(self, kept: Collection[int]) -> PyTree:
        names = _names(self.data, "")
        if VECTOR in names or "obs" in names:
            return _names(self.data.get("obs"), "")
        return type(names)(x for position, x in enumerate(names.items()) if position not in kept)

    def result(self, outputs: Outputs, kept: Sequence[int]) -> Tabular:
        first: Tabular = self.data
        while isinstance(first, Mapping):
            first = next(iter(first.values()), None)
        entries = list(self.data.items())
        _check_free([self._entries[i][0] for i in kept], outputs)
        return dict(entries[i] for i in kept) | {k: _like(first, x) for k, x in outputs.items()}


class Frame(Container):
    def __init__(self, data: pd.DataFrame) -> None:
        entries = [
            (label, x.to_numpy() if isinstance(x.dtype, np.dtype) else x.array)
            for label, x in data.items()
        ]
        super().__init__(data, len(data), entries)

    def place(self, row: int) -> str:
        (label,) = self.data.index[row : row + 1].tolist()
        return f"Row {row}" + f" (index {label!r})" * (repr(label) != repr(row))

    def is_reordered_in(self, other: Container) -> bool:
        if not isinstance(other, Frame) or other.data.index.equals(self.data.index):
            return False
        is_fresh = other.data.index.equals(pd.RangeIndex(other.size))
        return not is_fresh and bool(other.data.index.isin(self.data.index).all())

    def result(self, outputs: Outputs, kept: Sequence[int]) -> pd.DataFrame:
        flat = _flat(outputs)
        _check_free([self._entries[i][0] for i in kept], flat)
        if kept:
            return self.data.iloc[:, list(kept)].assign(**flat)
        return pd.DataFrame(flat, self.data.index, copy=False)


class Table(Container):
    def __init__(self, data: pa.Table | pa.RecordBatch) -> None:
        columns = arrow.defused(pa.table(data)).columns
        super().__init__(data, data.num_rows, zip(data.column_names, columns, strict=True))

    def result(self, outputs: Outputs, kept: Sequence[int]) -> Tabular:
        flat = {name: pa.array(column) for name, column in _flat(outputs).items()}
        _check_free([self._entries[i][0] for i in kept], flat)
        fields = [self.data.field(i) for i in kept] + [(k, x.type) for k, x in flat.items()]
        columns = [self.data.column(i) for i in kept] + list(flat.values())
        return type(self.data).from_arrays(columns, schema=pa.schema(fields))


def wrap(data: Tabular) -> Container:
    if isinstance(data, pd.DataFrame):
        return Frame(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return Table(data)
    if isinstance(data, Mapping):
        return Dict(data)
    if isinstance(data, np.ndarray | jax.Array | list):
        return Array(data)
    raise TypeError(
        "The data must be an array, a dict of arrays, a DataFrame or an Arrow table, not a "
        f"{type(data).__name__}."
    )


def _fields(name: str, column: Cells) -> Iterator[tuple[str, Cells]]:
    """The column, or those within it: `obs/position`."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        if pa.types.is_struct(column.type):
            column = dict(zip(column.type.names, column.flatten(), strict=True))
    elif not isinstance(column, Mapping):
        column = _on_host(f"The column {name!r}", column)
        if len(column) and isinstance(first := column[0], Mapping):
            column = {
                key: [x.get(key) if isinstance(x, Mapping) else None for x in column]
                for key in first
            }
    if isinstance(column, Mapping):
        for key, part in column.items():
            yield from _fields(f"{name}/{key}", part)
    else:
        yield name, column


def _on_host(name: str, column: Cells) -> Cells:
    if isinstance(column, jax.core.Tracer):
        raise TypeError(
            "A predictor checks its data, so it cannot be traced. Under `jit` or `vmap`, call "
            "`policy.distribution(observation).mode()`."
        )
    column = np.asarray(column) if isinstance(column, jax.Array | pd.Series) else column
    if isinstance(column, str) or not hasattr(column, "__len__") or not getattr(column, "ndim", 1):
        raise ValueError(f"{name} has no rows. One observation needs a leading axis too.")
    return column


def _names(node: PyTree, name: str) -> PyTree:
    if not isinstance(node, Mapping):
        return name.removeprefix("/")
    kind = collections.OrderedDict if isinstance(node, collections.OrderedDict) else dict
    return kind((key, _names(part, f"{name}/{key}")) for key, part in node.items())


def _like(source: Tabular, arrays: PyTree) -> PyTree:
    return jax.device_put(arrays) if isinstance(source, jax.Array) else arrays


def _flat(outputs: Outputs) -> Outputs:
    """A column for each number: `action`, or `action0`, `action1`, ..., or `action/part`."""
    flat = {}
    named = (x for name, tree in outputs.items() for x in named_leaves({name: tree}).items())
    for name, array in named:
        for number, place in enumerate(np.ndindex(array.shape[1:])):
            flat[f"{name}{number}" if place else name] = array[:, *place]
    return flat


def _check_free(kept: Iterable[str], outputs: Outputs) -> None:
    for name in outputs.keys() & kept:
        raise ValueError(f"The column {name!r} cannot be kept, as a result has that name.")


def _refuse_twins(name: str) -> np.ndarray:
    raise ValueError(f"Two columns are called {name!r}.")
