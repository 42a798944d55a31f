"""Named columns, which are read only if they are needed, and the arrays that they spell out.

An array called `position` is one column of that name, or a column for each of its cells:
`position_0` or `position[0]`. Case and padding do not matter. In logs, `obs/` comes first.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

VECTOR = "__value__"
"""Ray's name for a column that holds whole observations."""

_MOST_LISTED = 20


class Column(NamedTuple):
    """`read` gives finite numbers [rows, ...]. A role matters where columns go by their order."""

    read: Callable[[], Any]
    role: Literal["any", "selected", "spare"] = "any"


Columns = dict[str, Column]


class Found(NamedTuple):
    """The headers of an array. `shape` is None for one column that holds it whole."""

    headers: tuple[str, ...]
    shape: tuple[int, ...] | None

    def read(self, columns: Columns, dtype: Any = None) -> Any:
        arrays = [columns[header].read() for header in self.headers]
        if self.shape is None:
            return arrays[0]
        for header, array in zip(self.headers, arrays, strict=True):
            if len(array) and math.prod(array.shape[1:]) != 1:
                raise ValueError(f"The column {header!r} must hold one number in each row.")
        return join(arrays, dtype).reshape(len(arrays[0]), *self.shape)


def join(arrays: Sequence[Any], dtype: Any = None) -> Any:
    """[rows, cells]. It is stored a column at a time, as the sources are, which is far faster."""
    planes = [x.reshape(len(x), math.prod(x.shape[1:])).T for x in arrays]
    return arrays[0].__array_namespace__().concatenate(planes, dtype=dtype).T


def cell_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return ["_".join([name, *map(str, place)]) for place in np.ndindex(shape)]


def plain(header: str) -> str:
    """The one spelling of all that mean the same."""
    return re.sub(
        r"\[([\d, ]+)\]$",
        lambda index: "".join(f"_{x}" for x in re.findall(r"\d+", index[1])),
        header.strip().casefold(),
    )


def listed(headers: Iterable[str]) -> str:
    names = [repr(header) for header in headers]
    return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED) or "none"


def missing(name: str, headers: Iterable[str]) -> ValueError:
    return ValueError(f"There is no column {name!r}. The columns are: {listed(headers)}.")


def require(name: str, columns: Columns) -> Found:
    if name in columns:
        if rival := find(f"obs/{name}", tuple(columns)):  # which a policy would prefer
            raise ValueError(
                f"The columns {listed([name, *rival.headers])} could each be {name!r}."
            )
        return Found((name,), None)
    if found := find(name, tuple(columns)):
        return found
    raise missing(name, columns)


@functools.lru_cache(1024)
def find(name: str, headers: tuple[str, ...]) -> Found | None:
    for stem in (f"obs/{name}", name):
        pattern = re.compile(re.escape(plain(stem)) + r"(\[\]|(?:_\d+)*)")
        places: dict[tuple[int, ...], list[str]] = {}
        for header in headers:
            if match := pattern.fullmatch(plain(header)):
                places.setdefault(tuple(map(int, re.findall(r"\d+", match[1]))), []).append(header)
        if () in places:
            return Found((_choose(stem, places[()]),), None)
        if places:
            return _grid(stem, places, headers)
    return None


def _grid(name: str, places: dict[tuple[int, ...], list[str]], headers: Iterable[str]) -> Found:
    rank = min(map(len, places))
    shape = tuple(max(x) + 1 for x in zip(*(x for x in places if len(x) == rank), strict=True))
    chosen = []
    for place in itertools.product(*(range(min(x, len(places) + 1)) for x in shape)):
        cell = "_".join([name, *map(str, place)])
        if place not in places:
            raise missing(cell, headers)
        chosen.append(_choose(cell, places[place]))
    return Found(tuple(chosen), shape)


def _choose(name: str, headers: list[str]) -> str:
    if name not in headers and len(headers) > 1:
        raise ValueError(f"The columns {listed(headers)} could each be {name!r}.")
    return name if name in headers else headers[0]
