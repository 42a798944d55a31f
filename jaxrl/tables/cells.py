"""Turns a column of Python, NumPy, pandas or Arrow values into NumPy arrays."""

import contextlib
import re
import reprlib
import unicodedata
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl._core.types import Cells, Json, PyTree
from jaxrl.tables import arrow
from jaxrl.tables.errors import RowError, refuse
from jaxrl.tables.notation import Notation

_WHOLE = re.compile(r"(0|-?[1-9]\d{0,18})(\.0+)?", re.ASCII)
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)


def numbers(name: str, values: Cells, notation: Notation | None = None) -> PyTree:
    """An array [rows, ...], or a dict of them. An empty Arrow or text cell becomes NaN."""
    if isinstance(values, Mapping):
        return {str(key): numbers(f"{name}/{key}", x, notation) for key, x in values.items()}
    if isinstance(values, pa.Array):
        return _from_arrow(name, values, notation or Notation())
    if isinstance(values, np.ma.MaskedArray):
        return np.where(values.mask, np.nan, values.data)
    if isinstance(values, np.ndarray) and values.ndim and values.dtype.kind not in "OU":
        if values.dtype.kind in "biuf":
            return values
        if jnp.issubdtype(values.dtype, jnp.floating):  # bfloat16
            return values.astype(np.float32)
        raise ValueError(f"{name} holds {values.dtype}, not numbers.")
    return _from_rows(name, _rows(name, values))


def ids(name: str, values: Cells) -> np.ndarray:
    """Ids, exactly: as int64 if they all fit, and otherwise as strings."""
    if isinstance(values, pa.Array) and pa.types.is_integer(values.type) and not values.null_count:
        values = values.to_numpy()
    if isinstance(values, np.ndarray) and values.ndim == 1 and np.can_cast(values.dtype, np.int64):
        return values.astype(np.int64)
    if isinstance(values, pa.Array) and arrow.is_text(values):
        encoded = pc.dictionary_encode(values, null_encoding="encode")
        codes = encoded.indices.to_numpy()
        try:
            return ids(name, encoded.dictionary.to_pylist())[codes]
        except RowError as error:
            raise RowError(int(np.argmax(codes == error.row)), error.cause) from None
    if isinstance(values, pa.Array):
        values = (
            values.cast(pa.string()) if pa.types.is_temporal(values.type) else values
        ).tolist()
    rows, known = _rows(name, values), {}
    for row, value in enumerate(rows):
        if not isinstance(value, str | int | float):
            raise RowError(row, f"{name} is {_describe(value)}, not a whole number or a name.")
        if value not in known:
            known[value] = _id(name, row, value)
    if all(isinstance(x, int) and abs(x) < 2**63 for x in known.values()):
        return np.array([known[value] for value in rows], np.int64)
    return np.array([str(known[value]) for value in rows], object)


def as_arrow(values: Cells) -> Cells:
    """An Arrow array that is safe to read, if the column fits one, and otherwise the column."""
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return values
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:  # Arrow refuses mixed cells, and matrices in cells
            values = pa.array(values)
        except (pa.ArrowException, OverflowError):
            return values if isinstance(values, np.ndarray) else list(values)
    (array,) = arrow.columns_of(arrow.defused(pa.table({"only": values}))).values()
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def _rows(name: str, values: Cells) -> list[Json]:
    rows = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(rows, list):
        raise ValueError(f"{name} is {_describe(rows)}, not a list with an item for each row.")
    return rows


def _from_rows(name: str, rows: list[Json]) -> PyTree:
    if rows and isinstance(rows[0], Mapping):
        keys = rows[0].keys()
        odd = np.array([not isinstance(row, Mapping) or row.keys() != keys for row in rows])
        refuse(odd, lambda _: f"{name} does not have the first row's keys, {list(keys)}.")
        return numbers(name, {key: [row[key] for row in rows] for key in keys})
    if (array := _array(rows)) is not None:
        return array
    if _is_tuple(rows[0]):
        return _from_rows(name, [dict(enumerate(x)) if _is_tuple(x) else x for x in rows])
    for row, value in enumerate(rows):
        if (cell := _array(value)) is None:
            raise RowError(row, f"{name} is {_describe(value)}, not a number or an array of them.")
        if cell.shape != (first := np.shape(rows[0])):
            raise RowError(row, f"{name} has the shape {cell.shape}, and the first row's {first}.")
    raise ValueError(f"{name} is not an array of numbers.")


def _is_tuple(cell: object) -> bool:
    """Whether the cell has parts of different shapes, such as [1, [0.5, 0.5]]."""
    containers = list, tuple, np.ndarray, Mapping
    has_parts = isinstance(cell, list | tuple) and any(isinstance(x, containers) for x in cell)
    return has_parts and _array(cell) is None


def _array(value: object) -> np.ndarray | None:
    with contextlib.suppress(ValueError):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    return None


def _from_arrow(name: str, array: pa.Array, notation: Notation) -> PyTree:
    if isinstance(array, pa.ExtensionArray):
        values = _from_arrow(name, array.storage, notation)
        return values.reshape(len(array), *getattr(array.type, "shape", values.shape[1:]))
    if isinstance(array, pa.DictionaryArray):
        return _from_arrow(name, array.dictionary_decode(), notation)
    if isinstance(array, pa.StructArray):
        return numbers(name, arrow.fields_of(array), notation)
    if arrow.is_text(array):
        array = notation.numbers(name, array)
    if isinstance(array, arrow.LISTS) and not isinstance(array, pa.MapArray):
        return _from_lists(name, array, notation)
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    if pa.types.is_decimal(array.type) or any(is_kind(array.type) for is_kind in kinds):
        is_exact = not array.null_count and not pa.types.is_decimal(array.type)
        array = array if is_exact else array.cast(pa.float64(), safe=False)
        return array.to_numpy(zero_copy_only=False)
    raise ValueError(f"{name} holds {array.type}, not numbers.")


def _from_lists(name: str, array: pa.Array, notation: Notation) -> np.ndarray:
    lengths = pc.list_value_length(array).fill_null(-1).to_numpy()
    refuse(lengths < 0, lambda _: f"{name} is empty.")
    width = int(lengths[0]) if len(array) else getattr(array.type, "list_size", 0)
    refuse(lengths != width, lambda i: f"{name} has {lengths[i]} items, and the first row {width}.")
    try:
        items = _from_arrow(name, array.flatten(), notation)
    except RowError as error:
        raise RowError(error.row // width, error.cause) from None
    if isinstance(items, dict):
        raise ValueError(f"{name} holds lists of records, not numbers.")
    return items.reshape(len(array), width, *items.shape[1:])


def _id(name: str, row: int, value: str | float) -> str | int:
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if text.lower() in ("", "nan", "n/a", "#n/a", "null"):
        raise RowError(row, f"{name} is empty or marked as missing.")
    if _ROUNDED.fullmatch(text) or (isinstance(value, float) and abs(value) >= 2**53):
        raise RowError(
            row, f"{name} is {text}, which has lost digits. Save ids as integers or as text."
        )
    return int(whole[1]) if (whole := _WHOLE.fullmatch(text)) else text


def _describe(value: object) -> str:
    return "empty" if value is None else reprlib.repr(value)
