"""Reads one column of features as finite numbers, or else names the row at fault."""

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from jaxrl._core.types import Cells
from jaxrl.inputs.columns import VECTOR
from jaxrl.tables import cells
from jaxrl.tables.errors import RowError, refuse
from jaxrl.tables.notation import Notation


def describe(header: str) -> str:
    return "the observation" if header == VECTOR else f"column {header!r}"


def read(header: str, values: Cells, notation: Notation | None = None) -> np.ndarray:
    """From a list, or an array of NumPy, pandas or Arrow."""
    name = describe(header)
    if not len(values):
        return np.zeros(values.shape if isinstance(values, np.ndarray) else 0)
    if not isinstance(values, np.ndarray) or values.dtype.kind in "OU":
        values = cells.as_arrow(values)
    try:
        if isinstance(values, pa.Array) and values.null_count == len(values):
            raise ValueError(f"{name} is empty.")
        array = cells.numbers(name, values, notation)
    except RowError:
        raise
    except ValueError as error:  # the whole column is at fault
        raise RowError(0, str(error)) from None
    if isinstance(array, dict):
        raise RowError(0, f"{name} holds parts of different shapes, not numbers.")
    if array.dtype.kind == "f" and array.size:
        largest = float(np.finfo(jax.dtypes.canonicalize_dtype(float)).max)
        if not (-largest <= float(array.min()) and float(array.max()) <= largest):
            _blame(name, array, ~(np.abs(array.astype(float)) <= largest))
    return array


def _blame(name: str, array: np.ndarray, is_faulty: np.ndarray) -> None:
    def cause(row: int) -> str:
        place = np.argwhere(is_faulty[row])[0].tolist()
        value, where = array[row, *place], f" at {place}" * bool(place)
        if np.isnan(value):
            return f"{name} is NaN or empty{where}."
        return f"{name} is {value:g}{where}, which is not finite in {jnp.result_type(float)}."

    refuse(is_faulty.reshape(len(array), -1).max(axis=1), cause)
