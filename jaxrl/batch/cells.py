"""Turns a column of Python values, Arrow values or text into NumPy arrays."""

from __future__ import annotations

import bisect
import contextlib
import json
import math
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl.batch.schema import RowError, refuse

_WHOLE = re.compile(r"(0|-?[1-9]\d{0,18})(\.0+)?", re.ASCII)
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)
_LISTS = pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray


def numbers(name: str, values: Any) -> Any:
    """An array [rows, ...], or a dict of them. An empty Arrow or text cell becomes NaN."""
    if isinstance(values, Mapping):
        return {str(key): numbers(f"{name}/{key}", part) for key, part in values.items()}
    if isinstance(values, pa.Array):
        return _from_arrow(name, values)
    if isinstance(values, np.ndarray) and values.ndim and values.dtype.kind in "biuf":
        return values
    return _from_rows(name, _rows(name, values))


def labels(name: str, values: Any) -> np.ndarray:
    """Ids, exactly: as int64 if they all fit, and otherwise as strings."""
    if isinstance(values, pa.Array):
        values = values.to_numpy() if _is_plain_integers(values) else values.to_pylist()
    if isinstance(values, np.ndarray) and values.ndim == 1 and np.can_cast(values.dtype, np.int64):
        return values.astype(np.int64)
    rows, known = _rows(name, values), {}
    for row, value in enumerate(rows):
        if not isinstance(value, str | int | float):
            raise RowError(row, f"{name} is {_describe(value)}, not a whole number or a name.")
        if value not in known:
            known[value] = _label(name, row, value)
    if all(isinstance(x, int) and abs(x) < 2**63 for x in known.values()):
        return np.array([known[value] for value in rows], np.int64)
    return np.array([str(known[value]) for value in rows], object)


def of_table(table: pa.Table) -> dict[str, pa.Array]:
    """A table's columns by name. Ray's tensors get back their shapes."""
    columns = {}
    for field, chunks in zip(table.schema, table.columns, strict=True):
        if field.name in columns:
            raise ValueError(f"Two columns are called {field.name!r}.")
        if field.name:
            columns[field.name] = array = chunks.combine_chunks()
            notes = field.metadata or {}
            shape = notes.get(b"ARROW:extension:metadata", b"")
            if re.fullmatch(rb"\[\d+(, ?\d+)+\]", shape) and not array.null_count:
                columns[field.name] = nest(array.flatten(), (len(array), *json.loads(shape)))
    return columns


def nest(flat: pa.Array, shape: Sequence[int]) -> pa.Array:
    """`shape[0]` rows of nested lists."""
    for axis in reversed(range(1, len(shape))):
        if shape[axis]:
            flat = pa.FixedSizeListArray.from_arrays(flat, shape[axis])
        else:  # Parquet cannot read back a fixed size of 0
            flat = pa.ListArray.from_arrays(np.zeros(math.prod(shape[:axis]) + 1, np.int32), flat)
    return flat


def is_text(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string())


def _rows(name: str, values: Any) -> list[Any]:
    rows = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(rows, list):
        raise ValueError(f"{name} is {_describe(rows)}, not a list with an item for each row.")
    return rows


def _from_rows(name: str, rows: list[Any]) -> Any:
    if rows and isinstance(rows[0], Mapping):
        keys = rows[0].keys()
        odd = np.array([not isinstance(row, Mapping) or row.keys() != keys for row in rows])
        refuse(odd, lambda _: f"{name} does not have the first row's keys, {list(keys)}.")
        return numbers(name, {key: [row[key] for row in rows] for key in keys})
    if (array := _array(rows)) is not None:
        return array
    for row, value in enumerate(rows):
        if (cell := _array(value)) is None:
            raise RowError(row, f"{name} is {_describe(value)}, not a number or an array of them.")
        if cell.shape != (first := np.shape(rows[0])):
            raise RowError(row, f"{name} has the shape {cell.shape}, and the first row's {first}.")
    raise ValueError(f"{name} is not an array of numbers.")


def _array(value: Any) -> np.ndarray | None:
    with contextlib.suppress(ValueError):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    return None


def _from_arrow(name: str, array: pa.Array) -> Any:
    if isinstance(array, pa.ExtensionArray):
        values = _from_arrow(name, array.storage)
        return values.reshape(len(array), *getattr(array.type, "shape", values.shape[1:]))
    if isinstance(array, pa.DictionaryArray):
        return _from_arrow(name, array.dictionary_decode())
    if isinstance(array, pa.StructArray):
        return numbers(name, dict(zip(array.type.names, array.flatten(), strict=True)))
    if isinstance(array, _LISTS):
        return _from_lists(name, array)
    if is_text(array):
        array = _parse(name, array)
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    if pa.types.is_decimal(array.type) or any(is_kind(array.type) for is_kind in kinds):
        is_exact = not array.null_count and not pa.types.is_decimal(array.type)
        return (array if is_exact else array.cast(pa.float64())).to_numpy(zero_copy_only=False)
    raise ValueError(f"{name} holds {array.type}, not numbers.")


def _from_lists(name: str, array: pa.Array) -> np.ndarray:
    lengths = pc.list_value_length(array).fill_null(-1).to_numpy()
    refuse(lengths < 0, lambda _: f"{name} is empty.")
    width = int(lengths[0]) if len(array) else getattr(array.type, "list_size", 0)
    refuse(lengths != width, lambda i: f"{name} has {lengths[i]} items, and the first row {width}.")
    try:
        items = _from_arrow(name, array.flatten())
    except RowError as error:
        raise RowError(error.row // width, error.cause) from None
    if isinstance(items, dict):
        raise ValueError(f"{name} holds lists of records, not numbers.")
    return items.reshape(len(array), width, *items.shape[1:])


def _parse(name: str, text: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")

    def cast(cells: pa.Array) -> pa.Array | None:
        for kind in (pa.int64(), pa.float64(), pa.bool_()):
            with contextlib.suppress(pa.ArrowInvalid):
                return cells.cast(kind)
        return None

    if (parsed := cast(text)) is not None:
        return parsed
    row = bisect.bisect(range(len(text)), False, key=lambda i: cast(text[: i + 1]) is None)
    raise RowError(row, f"{name} is {_describe(text[row].as_py())}, not a number.")


def _label(name: str, row: int, value: str | float) -> str | int:
    text = str(value).strip()
    if text in ("", "nan"):
        raise RowError(row, f"{name} is empty.")
    if _ROUNDED.fullmatch(text) or (isinstance(value, float) and abs(value) >= 2**53):
        raise RowError(
            row, f"{name} is {text}, which has lost digits. Save ids as integers or as text."
        )
    return int(whole[1]) if (whole := _WHOLE.fullmatch(text)) else text


def _is_plain_integers(array: pa.Array) -> bool:
    return pa.types.is_integer(array.type) and not array.null_count


def _describe(value: Any) -> str:
    return "empty" if value is None else reprlib.repr(value)
