"""Reads one column of features as finite numbers, or else names the row at fault."""

from __future__ import annotations

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from jaxrl.batch import cells
from jaxrl.batch.schema import RowError, refuse
from jaxrl.inputs.columns import VECTOR


def read(header: str, values: Any) -> np.ndarray:
    """From a list, or an array of NumPy, pandas or Arrow."""
    name = "the observation" if header == VECTOR else f"column {header!r}"
    if not len(values):
        return np.zeros(values.shape if isinstance(values, np.ndarray) else 0)
    try:
        array = _numbers(name, values)
    except RowError:
        raise
    except ValueError as error:  # the whole column is at fault
        raise RowError(0, str(error)) from None
    if array.dtype.kind == "f" and array.size:
        largest = float(np.finfo(jax.dtypes.canonicalize_dtype(float)).max)
        if not (-largest <= float(array.min()) and float(array.max()) <= largest):
            _blame(name, array, ~(np.abs(array.astype(float)) <= largest))
    return array


def _numbers(name: str, values: Any) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.nan, values.data)
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OU":
        if values.dtype.kind in "biuf":
            return values
        if jnp.issubdtype(values.dtype, jnp.floating):  # bfloat16
            return values.astype(np.float32)
        raise ValueError(f"{name} holds {values.dtype}, not numbers.")
    if isinstance(values, np.ndarray) and values.ndim > 1:
        values = values.tolist()
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    elif not isinstance(values, pa.Array):
        # Arrow is faster, and knows pandas' types. It refuses mixed cells, and matrices in cells.
        with contextlib.suppress(pa.ArrowException, OverflowError):
            values = pa.array(values)
    if not isinstance(values, pa.Array):
        return cells.numbers(name, list(values))
    if values.null_count == len(values):
        raise ValueError(f"{name} is empty.")
    return cells.numbers(name, values)


def _blame(name: str, array: np.ndarray, is_faulty: np.ndarray) -> None:
    def cause(row: int) -> str:
        place = np.argwhere(is_faulty[row])[0].tolist()
        value, where = array[row, *place], f" at {place}" * bool(place)
        if np.isnan(value):
            return f"{name} is NaN or empty{where}."
        return f"{name} is {value:g}{where}, which is not finite in {jnp.result_type(float)}."

    refuse(is_faulty.reshape(len(array), -1).max(axis=1), cause)
