"""Relates a flat table's headers, such as `obs_0` and `obs/joints_2`, to a batch's columns."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl import messages
from jaxrl.batch import schema

ColumnMap = Mapping[str, Any]
"""For a batch's column: a header or the stem of several, a list of headers, a dict of those, or a
constant."""

Plan = dict[str, Any]
"""For each column, a tree. A leaf is a constant, or an array of headers in the shape of a row."""

_BRACKETS = r"\[[\d, ]*\]"


def name_cells(path: Sequence[str], shape: tuple[int, ...]) -> Iterator[str]:
    """The headers for one array of a column. Brackets stand where a suffix would be misread."""
    name, takes_suffix = "/".join(path), path[0] in schema.VECTORS
    is_clear = not re.search(r"_\d+$", name) if takes_suffix else not shape
    for index in np.ndindex(shape):
        digits = list(map(str, index))
        yield "_".join([name, *digits]) if is_clear else f"{name}[{','.join(digits)}]"


def plan(headers: Sequence[str], mapping: ColumnMap) -> Plan:
    """Which headers make each column. Known and mapped names ignore case and padding."""
    if unknown := [name for name in mapping if name not in schema.KNOWN]:
        raise ValueError(messages.unknown("batch column", unknown[0], schema.KNOWN))
    result = {name: _resolve(source, headers) for name, source in mapping.items()}
    for name in schema.KNOWN:
        found = _select(name, _unused(headers, result), suffixes=name in schema.VECTORS)
        if found is not None:
            result.setdefault(name, found)
    rest = _unused(headers, result)
    for name in dict.fromkeys(re.sub(f"/.*|{_BRACKETS}$", "", x.strip()) for x in rest):
        if name.lower() not in schema.KNOWN and name not in result:
            same = [header for header in rest if header.strip().startswith(name)]
            if (found := _select(name, same, suffixes=False)) is not None:
                result[name] = found
    return result


def _resolve(source: Any, headers: Sequence[str]) -> Any:
    if isinstance(source, Mapping):
        return {key: _resolve(part, headers) for key, part in source.items()}
    if isinstance(source, list | tuple):
        return np.hstack([_resolve(part, headers) for part in source])
    if isinstance(source, int | float):
        return source
    if not isinstance(source, str):
        raise TypeError(f"A column's source is a header, a list or dict of them, not {source!r}.")
    if source in headers:
        return np.array(source, object)
    if (found := _select(source.strip(), headers, suffixes=True)) is None:
        raise ValueError(messages.unknown("column", source, headers))
    return found


def _select(stem: str, headers: Sequence[str], suffixes: bool) -> Any:
    """The tree of the headers that are `stem` with keys and indices after it, or None."""
    index = _BRACKETS + (r"|(?:_\d+)*" if suffixes else "|")
    pattern = re.compile(f"{re.escape(stem)}(/.*?)?({index})", re.IGNORECASE)
    arrays: dict[str, dict[tuple[int, ...], str]] = {}
    for header in headers:
        if match := pattern.fullmatch(header.strip()):
            cells = arrays.setdefault(match[1] or "", {})
            place = tuple(map(int, re.findall(r"\d+", match[2])))
            if cells.setdefault(place, header) != header:
                raise ValueError(f"The columns {cells[place]!r} and {header!r} have one meaning.")

    root: dict[str, Any] = {}
    for path, cells in sorted(arrays.items()):
        *parents, key = path.split("/")
        node = root
        for parent in parents:
            if not isinstance(node := node.setdefault(parent, {}), dict):
                raise ValueError(f"{stem + path!r} is a part of a column that is also given whole.")
        node[key] = _grid(stem + path, cells)
    return root.get("")


def _grid(name: str, cells: dict[tuple[int, ...], str]) -> np.ndarray:
    if len(ranks := {len(place): header for place, header in cells.items()}) > 1:
        raise ValueError(f"The columns {list(ranks.values())} cannot be parts of one array.")
    shape = tuple(max(axis) + 1 for axis in zip(*cells, strict=True))
    if math.prod(shape) > len(cells):
        places = (np.unravel_index(i, shape) for i in range(len(cells) + 1))
        absent = "_".join([name, *map(str, next(x for x in places if x not in cells))])
        raise ValueError(
            f"There is a column {cells[max(cells)]!r} but no {absent!r}. If none is missing, list "
            "them in `columns`."
        )
    return np.array([cells[place] for place in np.ndindex(shape)], object).reshape(shape)


def _unused(headers: Sequence[str], tree: Any) -> list[str]:
    def within(node: Any) -> set[str]:
        if isinstance(node, dict):
            return set().union(*map(within, node.values()))
        return set(np.ravel(node))

    used = within(tree)
    return [header for header in headers if header not in used]
