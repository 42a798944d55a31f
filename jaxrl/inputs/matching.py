"""Decides which columns make each part of an observation."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrl._core.types import Array
from jaxrl.inputs import columns as named
from jaxrl.inputs.columns import VECTOR, Columns, Found
from jaxrl.inputs.signature import Part, Signature
from jaxrl.tables.errors import refuse
from jaxrl.tables.headers import listed, missing, plain


def observe(columns: Columns, signature: Signature) -> list[Array]:
    """An array [rows, ...] for each part, of the type that the policy takes."""
    is_float = all(part.dtype is float for part in signature.parts)
    arrays = gather(columns, signature, jnp.result_type(float) if is_float else None)
    return [_cast(part, x) for part, x in zip(signature.parts, arrays, strict=True)]


def gather(columns: Columns, signature: Signature, dtype: DTypeLike | None = None) -> list[Array]:
    """By name if that can be done, and by order only where no name says otherwise."""
    headers = tuple(columns)
    is_selected = any(column.role == "selected" for column in columns.values())
    if signature.is_named and headers != (VECTOR,):
        try:
            return _by_name(columns, signature, dtype)
        except _Unmatched as error:
            has_vector = VECTOR in columns or (not error.is_partial and _vector(headers))
            if not is_selected and not has_vector:
                raise ValueError(
                    f"{error} The policy observes {signature}. For columns with other names, "
                    "use the preprocessor SelectColumns."
                ) from None

    if not is_selected and (found := _vector(headers)):
        headers, vector = found.headers, found.read(columns, dtype)
    else:
        headers = tuple(name for name, column in columns.items() if column.role != "spare")
        if not headers:
            raise ValueError("There are no columns to take observations from.")
        arrays = [columns[header].read() for header in headers]
        _check_order(headers, arrays, signature)
        is_whole = len(arrays) == 1 and arrays[0].ndim > 1
        vector = arrays[0] if is_whole else named.join(arrays, dtype)
    return _unravel(vector, headers, signature)


def split(vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    pairs = zip(edges, shapes, strict=True)
    return [vector[:, start:end].reshape(len(vector), *shape) for (start, end), shape in pairs]


class _Unmatched(ValueError):
    """Not every part has its columns. If `is_partial`, some do."""

    def __init__(self, cause: ValueError, is_partial: bool) -> None:
        super().__init__(cause)
        self.is_partial = is_partial


def _by_name(columns: Columns, signature: Signature, dtype: DTypeLike | None) -> list[Array]:
    headers, found = tuple(columns), {}
    wanted = [part for part in signature.parts if math.prod(part.shape or ())]
    try:
        for part in wanted:
            if place := named.find(part.name, headers):
                found[part] = place
                cells = len(place.headers)
                if place.shape and len(place.shape) == 1 and cells < math.prod(part.shape or ()):
                    raise missing(f"{part.name}_{cells}", headers)
    except ValueError as error:
        raise _Unmatched(error, is_partial=True) from None
    if absent := [part.name for part in wanted if part not in found]:
        raise _Unmatched(missing(absent[0], headers), is_partial=bool(found))
    used = [header for place in found.values() for header in place.headers]
    if len(set(used)) < len(used):
        raise ValueError(f"The column {max(used, key=used.count)!r} could be two of {signature}.")

    arrays = {part: _fit(x.read(columns, dtype), x.headers, part) for part, x in found.items()}
    rows = len(arrays[wanted[0]])
    return [
        arrays[x] if x in arrays else np.zeros((rows, *(x.shape or ()))) for x in signature.parts
    ]


def _vector(headers: tuple[str, ...]) -> Found | None:
    """The columns that hold a whole observation without naming its parts."""
    if found := named.find(VECTOR, headers) or named.find("obs", headers):
        return found
    numbered = tuple(map(str, range(sum(header.isdecimal() for header in headers))))
    return Found(numbered, (len(numbered),)) if numbered and set(numbered) <= set(headers) else None


def _check_order(headers: Sequence[str], arrays: Sequence[Array], signature: Signature) -> None:
    if not signature.is_named or not len(arrays[0]):
        return
    features = [plain(name) for name in signature.features()]
    starts = itertools.accumulate((math.prod(x.shape[1:]) for x in arrays), initial=0)
    for header, start in zip(headers, starts, strict=False):
        for name in {plain(header), plain(f"{header}_0")} & set(features):
            if features.index(name) != start:
                raise ValueError(
                    f"{header!r} is selected as number {start} of the observation, and the policy "
                    f"has it as number {features.index(name)}. It observes {signature}."
                )


def _unravel(vector: Array, headers: Sequence[str], signature: Signature) -> list[Array]:
    if len(signature.parts) == 1:
        return [_fit(vector, headers, signature.parts[0])]
    if signature.size is None:
        raise ValueError(f"One array cannot be split into {signature}, whose shapes are not known.")
    flat = _fit(vector, headers, Part(str(signature), (signature.size,)))
    return split(flat, [part.shape or () for part in signature.parts])


def _fit(array: Array, headers: Sequence[str], part: Part) -> Array:
    """In the part's shape, from that shape or a flat one. Axes of length 1 do not matter."""
    if part.shape is None:
        return array
    given, wanted = ([size for size in x if size != 1] for x in (array.shape[1:], part.shape))
    if len(array) and given not in (wanted, [math.prod(wanted)]):
        source = "The array has" if list(headers) == [VECTOR] else f"{listed(headers)} give"
        hint = " One observation needs a leading axis too." * (array.shape == part.shape)
        raise ValueError(
            f"{source} rows of the shape {array.shape[1:]}, and the policy takes {part.shape}"
            f"{f' for {part.name}' * bool(part.name)}.{hint}"
        )
    return array.reshape(len(array), *part.shape)


def _cast(part: Part, array: Array) -> Array:
    name, axes = part.name or "the observation", tuple(range(1, array.ndim))
    if isinstance(array, np.ndarray) and part.limits:
        low, high = part.limits
        is_outside = np.any((array < low) | (array > high), axes)
        refuse(is_outside, lambda row: f"{name} is {array[row]}, outside {low} to {high}.")
    dtype = jax.dtypes.canonicalize_dtype(array.dtype if part.dtype is None else part.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    if isinstance(array, np.ndarray) and dtype.kind in "biu":
        is_changed = cast != array

        def cause(row: int) -> str:
            is_image = array.ndim > 3  # of which one number says enough
            value = f"holds {array[row][is_changed[row]][0]}" if is_image else f"is {array[row]}"
            return f"{name} {value}, which does not fit in {dtype}."

        refuse(np.any(is_changed, axes), cause)
    return cast
