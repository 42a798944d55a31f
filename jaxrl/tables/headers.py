"""The grammar of headers: which of them spell a name, and which cell of its array each holds.

An array called `joint_angle` is one column of that name, or a column for each cell:
`joint_angle_0`, `Joint Angle 0`, `jointAngle[0]` or `joint_angle0`. A unit may follow in brackets.
A slash leads into a mapping: `obs/joint_angle_0`.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxrl._core.types import Json

_BRACKETS = re.compile(r"(?:\[[\d, ]*\])+$")
_SUFFIXES = re.compile(r"(?<=[^\s_.-])(?:[\s_.-]\d+)+$")
_UNIT = re.compile(r"(?<=\S)\s*(?:\([^()]*\)|\[(?![\d, ]*\])[^\[\]]*\])$")
_SEPARATORS = re.compile(r"(?<=[^\W_])[\s_.-]+(?=[^\W\d_])|\s+(?=/)|(?<=/)\s+")
_SLASH = re.compile(r"/(?![^()\[\]]*[)\]])")  # outside brackets, unlike that of "(m/s)"
_MOST_LISTED = 20

Place = tuple[int, ...]


class Found(NamedTuple):
    """The headers of an array, in C order. `shape` is None for one column that holds it whole."""

    headers: tuple[str, ...]
    shape: tuple[int, ...] | None


def parse(header: str, suffixes: bool = True) -> tuple[str, Place]:
    """The array's name and the cell's index. Without `suffixes`, only brackets hold an index."""
    header = header.strip()
    if match := _BRACKETS.search(header) or (suffixes and _SUFFIXES.search(header)):
        return header[: match.start()].strip(), tuple(map(int, re.findall(r"\d+", match[0])))
    return header, ()


def plain(header: str) -> str:
    """The one spelling of all the headers that mean the same."""
    name, place = _normal(header)
    return "_".join([name, *map(str, place)])


def cell_names(name: str, shape: Place, suffixes: bool = True) -> list[str]:
    """A header for each cell of an array: `name_0` or, without `suffixes`, `name[0]`."""
    places = (list(map(str, place)) for place in np.ndindex(shape))
    return ["_".join([name, *x]) if suffixes else f"{name}[{','.join(x)}]" for x in places]


@functools.lru_cache(1024)
def find(name: str, headers: tuple[str, ...]) -> Found | None:
    """The column `name` or else the columns of its cells, if `headers` has either."""
    if not (cells := _cells(name, headers)):
        return None
    rank = min(map(len, cells))
    return _grid(name, {place: x for place, x in cells.items() if len(place) == rank})


def tree(name: str, headers: Sequence[str], suffixes: bool = True) -> Json:
    """What `headers` hold under `name`: a `Found`, nested dicts of them, or None.

    Unlike `find`, it leaves no header of that name unexplained.
    """
    cells = _cells(name, headers, suffixes)
    arrays: dict[tuple[str, ...], dict[Place, list[str]]] = {(): cells} if cells else {}
    depth = len(_SLASH.split(name))
    for header in (header for header in headers if "/" in header):
        parts = _SLASH.split(header.strip())
        if len(parts) > depth and _normal("/".join(parts[:depth])) == _normal(name):
            last, place = parse(parts[-1], suffixes)
            arrays.setdefault((*parts[depth:-1], last), {}).setdefault(place, []).append(header)

    top: dict[str, Json] = {}
    for keys, own in sorted(arrays.items()):
        *parents, key = name, *keys
        node, full_name = top, "/".join([name, *keys])
        for parent in parents:
            if not isinstance(node := node.setdefault(parent, {}), dict):
                raise ValueError(f"{full_name!r} is a part of a column that is also given whole.")
        if len(ranks := {len(place): x[0] for place, x in own.items()}) > 1:
            raise ValueError(f"The columns {listed(ranks.values())} cannot be parts of one array.")
        node[key] = _grid(full_name, own)
    return top.get(name)


def root(header: str) -> str:
    """The name that a header is filed under: `logits` for `logits[0]`, `info` for `info/cost`."""
    return parse(_SLASH.split(header)[0], suffixes=False)[0]


def without_unit(header: str) -> str:
    return _UNIT.sub("", unicodedata.normalize("NFKC", header).strip())


def listed(headers: Iterable[str]) -> str:
    names = [repr(header) for header in headers]
    return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED) or "none"


def missing(name: str, headers: Iterable[str]) -> ValueError:
    return ValueError(f"There is no column {name!r}. The columns are: {listed(headers)}.")


@functools.lru_cache(2**16)
def _normal(header: str) -> tuple[str, Place]:
    name, place = parse(unicodedata.normalize("NFKC", header).casefold())
    name, earlier = parse(name)
    return _SEPARATORS.sub("", name), earlier + place


def _cells(name: str, headers: Sequence[str], suffixes: bool = True) -> dict[Place, list[str]]:
    """The headers that are `name` and an index, by that index."""
    stem, start = _normal(name)

    def matches(spellings: Iterable[str]) -> dict[Place, list[str]]:
        cells: dict[Place, list[str]] = {}
        for header, spelling in zip(headers, spellings, strict=True):
            own, place = _normal(spelling)
            if own == stem and place[: len(start)] == start:
                is_bracketed = place == start + parse(spelling, suffixes=False)[1]
                if suffixes or is_bracketed:
                    cells.setdefault(place[len(start) :], []).append(header)
        return cells

    bare = headers if _UNIT.search(name) else [without_unit(header) for header in headers]
    # `obs2` may be a column of its own, so it is a cell only if nothing else spells the name.
    return matches(bare) or matches(re.sub(r"(?<=[^\W\d_])(\d+)$", r"_\1", x) for x in bare)


def _grid(name: str, cells: dict[Place, list[str]]) -> Found:
    shape = tuple(max(axis) + 1 for axis in zip(*cells, strict=True))
    chosen = []
    for place in itertools.product(*(range(min(size, len(cells) + 1)) for size in shape)):
        cell = "_".join([name, *map(str, place)])
        if place not in cells:
            raise ValueError(
                f"There is no column {cell!r}, though there is {cells[max(cells)][0]!r}."
            )
        rivals = cells[place]
        if len(rivals) > 1 and (place or cell not in rivals):
            raise ValueError(f"The columns {listed(rivals)} could each be {cell!r}.")
        chosen.append(cell if cell in rivals else rivals[0])
    return Found(tuple(chosen), shape or None)
