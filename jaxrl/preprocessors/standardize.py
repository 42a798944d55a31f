"""The preprocessor that centres and scales columns."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable
from typing import Any, Self, TypeAlias

import numpy as np

from jaxrl._core.types import Array, Tabular
from jaxrl.inputs import columns as named
from jaxrl.inputs import containers, matching
from jaxrl.inputs.columns import VECTOR, Column, Columns
from jaxrl.inputs.signature import Signature
from jaxrl.preprocessors.select import as_headers
from jaxrl.tables.errors import RowError

Moments: TypeAlias = Any  # an array, or a mapping from columns to arrays


@dataclasses.dataclass(init=False)
class Standardize:
    """Replaces features by `(x - mean) / std`, computed in float64.

    Args:
      mean: a dict by column, which leaves others alone, or an array for the flat observation.
      std: the standard deviations, which must be positive, in the same form.
    """

    mean: Moments
    std: Moments

    def __init__(self, mean: Moments, std: Moments) -> None:
        means, stds = _by_column(mean), _by_column(std)
        if means.keys() != stds.keys():
            raise ValueError(
                f"mean and std must be of the same columns, not {list(means)} and {list(stds)}."
            )
        for name in means:
            if not np.isfinite(means[name] + stds[name]).all() or np.any(stds[name] <= 0):
                raise ValueError(
                    f"A mean must be finite, and a std finite and positive. Those of {name!r} are "
                    f"{means[name]} and {stds[name]}."
                )
        plain = [{name: x.tolist() for name, x in moments.items()} for moments in (means, stds)]
        self.mean, self.std = (x[VECTOR] if list(x) == [VECTOR] else x for x in plain)

    @classmethod
    def fit(cls, data: Tabular, columns: Iterable[Hashable] | None = None) -> Self:
        """Measures `columns` of `data`, or all of them. A constant column is only centred."""
        rows = containers.wrap(data)
        if not rows.size:
            raise ValueError("Standardize cannot be fitted to no rows.")
        table, mean, std = rows.columns(0, rows.size), {}, {}
        for name in table if columns is None else as_headers(columns):
            try:
                x = named.require(name, table).read(table)
            except RowError as error:
                raise ValueError(f"{rows.place(error.row)}: {error.cause}") from None
            # A spread of a few units in the last place is a constant's rounding.
            last_place = np.spacing(np.abs(x).max(0)) if x.dtype.kind == "f" else 0
            x = x.astype(float)
            mean[name], std[name] = x.mean(0), np.where(np.ptp(x, 0) > 4 * last_place, x.std(0), 1)
        return cls(mean, std)

    def apply(self, columns: Columns, signature: Signature) -> Columns:
        if not isinstance(self.mean, dict):
            return self._apply_to_all(columns, signature)

        def read(name: str, found: named.Found) -> Array:
            return _standardize(name, found.read(columns), self.mean[name], self.std[name])

        replaced: dict[str, tuple[str, Column]] = {}
        for name in self.mean:
            found = named.require(name, columns)
            column = columns[found.headers[0]]._replace(read=functools.partial(read, name, found))
            header = found.headers[0] if found.shape is None else name
            replaced |= dict.fromkeys(found.headers, (header, column))
        return dict(replaced.get(header, (header, x)) for header, x in columns.items())

    def _apply_to_all(self, columns: Columns, signature: Signature) -> Columns:
        arrays = matching.gather(columns, signature)
        whole = arrays[0] if len(arrays) == 1 else named.join(arrays)
        whole = _standardize("the observation", whole, self.mean, self.std)
        parts = matching.split(named.join([whole]), [x.shape[1:] for x in arrays])
        names = (part.name or VECTOR for part in signature.parts)
        return {x: Column(y.copy) for x, y in zip(names, parts, strict=True)}


def _by_column(moments: Moments) -> dict[str, np.ndarray]:
    items = moments.items() if hasattr(moments, "items") else [(VECTOR, moments)]  # a Series too
    return {str(name): np.asarray(x, float) for name, x in items}


def _standardize(name: str, x: Array, mean: Moments, std: Moments) -> Array:
    shape = x.shape[1:]

    def fit(moment: np.ndarray) -> np.ndarray:
        try:
            is_flat = moment.size == math.prod(shape)
            return (moment.reshape(shape) if is_flat else np.broadcast_to(moment, shape))[None]
        except ValueError:
            raise ValueError(
                f"Standardize has moments of the shape {moment.shape} for {name}, whose rows have "
                f"{shape}."
            ) from None

    if not len(x):
        return x
    centre = fit(np.asarray(mean))
    coarse = centre.astype(np.float32).astype(float)  # two steps keep an exported model as exact
    return (x - coarse - (centre - coarse)) / fit(np.asarray(std))
