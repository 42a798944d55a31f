"""Converts between a batch's columns and the tables of Arrow and pandas."""

import json
import warnings
from collections.abc import Collection, Iterator, Mapping

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from jaxrl._core.types import Cells, PyTree
from jaxrl.batch import chronology, episodes, plans, schema, steps
from jaxrl.batch.gathering import GivenLabels
from jaxrl.batch.labels import Labels
from jaxrl.tables import arrow, cells
from jaxrl.tables.blocks import Block

_LABELS = b"jaxrl.labels"


def from_arrow(
    table: pa.Table, mapping: plans.ColumnMap, labels: GivenLabels
) -> tuple[dict[str, PyTree], Labels]:
    table = arrow.defused(table)
    columns, found = _from_raw(arrow.columns_of(table), table, mapping, labels)
    notes = {} if mapping else table.schema.metadata or {}
    return columns, {**json.loads(notes.get(_LABELS, "{}")), **found}


def from_pandas(
    frame: pd.DataFrame, mapping: plans.ColumnMap, labels: GivenLabels
) -> tuple[dict[str, PyTree], Labels]:
    if not frame.columns.is_unique:
        raise ValueError(
            f"Two columns are called {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    raw = {str(name): _from_series(column) for name, column in frame.items()}
    texts = {name: x for name, x in raw.items() if isinstance(x, pa.Array)}
    is_text = not pd.api.types.is_numeric_dtype(frame.index) and frame.index.nlevels == 1
    index = pa.array(frame.index.astype(str)) if is_text else pa.nulls(len(frame))
    return _from_raw(raw, pa.table(texts | {"": index}), mapping, labels)


def to_arrow(columns: Mapping[str, PyTree], labels: Labels) -> pa.Table:
    def convert(node: PyTree) -> pa.Array:
        if isinstance(node, dict):
            return pa.StructArray.from_arrays([convert(x) for x in node.values()], list(node))
        return arrow.nest(pa.array(node.ravel()), node.shape)

    arrays = {name: convert(column) for name, column in as_dicts(columns).items()}
    return pa.table(arrays, metadata={_LABELS: json.dumps(dict(labels))} if labels else None)


def to_pandas(columns: Mapping[str, PyTree], labels: Labels) -> pd.DataFrame:
    flat: dict[str, PyTree] = {
        header: array[:, *index]
        for path, array in leaves(columns)
        for header, index in zip(
            plans.cell_names(path, array.shape[1:]), np.ndindex(array.shape[1:]), strict=True
        )
    }
    words = {x: pd.Categorical.from_codes(flat[x].astype(int), own) for x, own in labels.items()}
    return pd.DataFrame(flat | words)


def leaves(columns: Mapping[str, PyTree]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Each array on the host, with the names that lead to it."""
    for path, leaf in jax.tree.leaves_with_path(dict(columns)):
        yield [jax.tree_util.keystr((key,), simple=True) for key in path], np.asarray(leaf)


def as_dicts(columns: Mapping[str, PyTree]) -> dict[str, PyTree]:
    """The columns on the host, with every kind of container as a dict."""
    root: dict[str, PyTree] = {}
    for (*parents, key), array in leaves(columns):
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = array
    return root


class LeftOutColumns(UserWarning):
    """A table had `columns` that the batch made of it lacks."""

    columns: frozenset[str] = frozenset()


def report_left_out(names: Collection[str], reason: str) -> None:
    if names:
        warning = LeftOutColumns(f"Left out columns that {reason}: {', '.join(sorted(names))}.")
        warning.columns = frozenset(names)
        warnings.warn(warning, stacklevel=4)


def _from_series(column: pd.Series) -> Cells:
    is_numpy = isinstance(column.dtype, np.dtype)
    if is_numpy and column.dtype.kind in "biuf":
        return column.to_numpy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pa.array(column)
    return cells.as_arrow(column.to_numpy() if is_numpy else column.array)


def _from_raw(
    raw: Mapping[str, Cells], table: pa.Table, mapping: plans.ColumnMap, given: GivenLabels
) -> tuple[dict[str, PyTree], Labels]:
    reader = steps.Reader(plans.plan(list(raw), mapping), mapping, given)
    reader.add(raw, Block(table, "Row {}".format))
    result = reader.finish(is_whole=False)
    report_left_out(result.left_out, "a batch cannot hold")
    columns = result.columns
    columns |= {x: episodes.as_int32(columns[x]) for x in schema.IDS if x in columns}
    # A batch's own table may hold any of its rows, in any order.
    if result.timing.guessed not in (None, "t") or result.timing.clock is not None:
        index = episodes.Index.of([episodes.Piece(0, None, columns, len(table))])
        chronology.check_steps(index.ids, index.agents, index.t, result.timing)
        columns |= {"t": index.t} | ({"eps_id": index.ids} if "eps_id" in columns else {})
    return columns, result.labels
