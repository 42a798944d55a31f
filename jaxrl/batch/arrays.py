"""Turns what a user gives for a batch's column into JAX arrays."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core.types import Cells, PyTree
from jaxrl.batch import schema


def as_columns(columns: Mapping[str, PyTree], length: int | None = None) -> dict[str, PyTree]:
    """Pytrees of arrays. `length` is that of the first axis, if other columns have set it.

    A list holds rows. A tuple holds parts, if each has that length, and otherwise rows.
    """
    scalars = [columns[name] for name in schema.SCALARS if columns.get(name) is not None]
    has_rows_in_tuples = any(isinstance(column, tuple) for column in scalars)
    if length is None:
        length = next(filter(None, map(_length, [*scalars, *columns.values()])), None)

    def is_array(values: Cells) -> bool:
        if type(values) is not tuple:
            return isinstance(values, list)
        lengths = {_length(part) for part in jax.tree.leaves(values, _is_list)}
        has_parts = len(lengths) == 1 and None not in lengths and length in (None, *lengths)
        return not has_parts or (has_rows_in_tuples and len(values) == length)

    return {
        name: jax.tree.map(lambda x, name=name: _as_array(name, x), column, is_leaf=is_array)
        for name, column in columns.items()
    }


def _is_list(values: Cells) -> bool:
    return isinstance(values, list)


def _length(values: Cells) -> int | None:
    is_numbers = isinstance(values, tuple) and not any(hasattr(x, "__len__") for x in values)
    has_rows = isinstance(values, list) or is_numbers or getattr(values, "ndim", 0) > 0
    return len(values) if has_rows else None


def _as_array(name: str, values: Cells) -> jax.Array:
    if isinstance(values, jax.Array):
        return values
    if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
        raise ValueError(f"The column {name!r} is a list of mappings. Give a mapping of lists.")
    if any(isinstance(value, jax.Array) for value in jax.tree.leaves(values)):
        return jnp.asarray(values)
    try:
        host = np.asarray(values)
        array = jnp.asarray(host)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The column {name!r} is not an array of numbers: {error}") from error
    is_exact = host.dtype.kind in "iu" or name in ("eps_id", "t")
    if is_exact and not np.array_equal(host.astype(array.dtype, copy=False), host):
        raise ValueError(
            f"The column {name!r} has integers that do not fit {array.dtype}. If they are "
            "ids, renumber them with `np.unique(ids, return_inverse=True)[1]`."
        )
    return array
