"""Converts between a batch's columns and the tables of Arrow and pandas."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from jaxrl.batch import cells, episodes, headers, schema


def gather(raw: Mapping[str, Any], plan: headers.Plan) -> tuple[dict[str, Any], list[str]]:
    """NumPy columns, with ids as they were logged, and the names of those that hold no numbers."""

    def build(source: Any, convert: Any) -> Any:
        if isinstance(source, dict):
            return {key: build(part, convert) for key, part in source.items()}
        if not isinstance(source, np.ndarray):
            return np.full(max(map(len, raw.values())), source)
        parts = [convert(header, raw[header]) for header in source.flat]
        if not source.ndim:
            return parts[0]
        if any(isinstance(part, dict) or part.ndim > 1 for part in parts):
            raise ValueError(f"Each of the columns {source.tolist()} needs one number a row.")
        return np.stack(parts, axis=1).reshape(len(parts[0]), *source.shape)

    columns, left_out = {}, []
    for name, source in plan.items():
        try:
            is_id = name in ("eps_id", "agent_index")
            column = build(source, cells.labels if is_id else cells.numbers)
        except ValueError:
            if name in schema.KNOWN:
                raise
            column = None
        if name in schema.KNOWN or (column is not None and _fits(column)):
            columns[name] = column
        else:
            left_out.append(name)
    return columns, left_out


def report_left_out(names: Collection[str], reason: str) -> None:
    if names:
        warnings.warn(f"Left out columns that {reason}: {', '.join(sorted(names))}.", stacklevel=4)


def from_arrow(table: pa.Table, mapping: headers.ColumnMap) -> dict[str, Any]:
    return _from_raw(cells.of_table(table), mapping)


def from_pandas(frame: pd.DataFrame, mapping: headers.ColumnMap) -> dict[str, Any]:
    if not frame.columns.is_unique:
        raise ValueError(
            f"Two columns are called {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    return _from_raw({str(name): column.to_numpy() for name, column in frame.items()}, mapping)


def to_arrow(columns: Mapping[str, Any]) -> pa.Table:
    def convert(node: Any) -> pa.Array:
        if isinstance(node, dict):
            return pa.StructArray.from_arrays([convert(x) for x in node.values()], list(node))
        return cells.nest(pa.array(node.ravel()), node.shape)

    return pa.table({name: convert(column) for name, column in as_dicts(columns).items()})


def to_pandas(columns: Mapping[str, Any]) -> pd.DataFrame:
    flat = {
        header: array[:, *index]
        for path, array in leaves(columns)
        for header, index in zip(
            headers.name_cells(path, array.shape[1:]), np.ndindex(array.shape[1:]), strict=True
        )
    }
    return pd.DataFrame(flat)


def leaves(columns: Mapping[str, Any]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Each array on the host, with the names that lead to it."""
    for path, leaf in jax.tree.leaves_with_path(dict(columns)):
        yield [jax.tree_util.keystr((key,), simple=True) for key in path], np.asarray(leaf)


def as_dicts(columns: Mapping[str, Any]) -> dict[str, Any]:
    """The columns on the host, with every kind of container as a dict."""
    root: dict[str, Any] = {}
    for (*parents, key), array in leaves(columns):
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = array
    return root


def _from_raw(raw: Mapping[str, Any], mapping: headers.ColumnMap) -> dict[str, Any]:
    columns, left_out = gather(raw, headers.plan(list(raw), mapping))
    report_left_out(left_out, "a batch cannot hold")
    ids = {x: episodes.as_int32(columns[x]) for x in ("eps_id", "agent_index") if x in columns}
    return columns | ids


def _fits(column: Any) -> bool:
    """Whether JAX keeps the column's integers exactly."""
    arrays = jax.tree.leaves(column)
    integers = (x for x in arrays if x.dtype.kind in "iu")
    return bool(arrays) and all(
        np.array_equal(x, x.astype(jax.dtypes.canonicalize_dtype(x.dtype))) for x in integers
    )
