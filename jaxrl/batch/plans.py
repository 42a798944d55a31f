"""Decides which of a table's headers make each of a batch's columns."""

import re
from collections.abc import Iterator, Mapping, Sequence

from jaxrl._core import messages
from jaxrl._core.types import Json
from jaxrl.batch import schema
from jaxrl.tables import headers
from jaxrl.tables.headers import Found

ColumnMap = Mapping[str, Json]
"""For a batch's column: a header or the stem of several, a list of headers, a dict of those, a
constant, or None if the table does not have it."""

Plan = dict[str, Json]
"""For each column, a tree of dicts. A leaf is a constant or a `Found`."""


def plan(names: Sequence[str], mapping: ColumnMap) -> Plan:
    """The mapped columns, then those that have a known name, and then the rest."""
    if unknown := [name for name in mapping if name not in schema.KNOWN]:
        raise ValueError(messages.unknown("batch column", unknown[0], schema.KNOWN))
    result = {name: _resolve(x, names) for name, x in mapping.items() if x is not None}
    for name in (name for name in schema.KNOWN if name not in mapping):
        found = headers.tree(name, _unused(names, result), suffixes=name in schema.VECTORS)
        if found is not None:
            result[name] = found
    groups: dict[str, list[str]] = {}
    for header in _unused(names, result):
        groups.setdefault(headers.root(header), []).append(header)
    for name, group in groups.items():
        if name and name not in schema.KNOWN:
            result[name] = headers.tree(name, group, suffixes=False)
    return {name: source for name, source in result.items() if source is not None}


def used(source: Json) -> Iterator[str]:
    """The headers in a plan, or in a part of one."""
    if isinstance(source, dict):
        for part in source.values():
            yield from used(part)
    elif isinstance(source, Found):
        yield from source.headers


def cell_names(path: Sequence[str], shape: tuple[int, ...]) -> list[str]:
    """The headers for one array of a column. Brackets stand where a suffix would be misread."""
    name, takes_suffix = "/".join(path), path[0] in schema.VECTORS
    is_clear = not re.search(r"[\s_.-]\d+$", name) if takes_suffix else not shape
    return headers.cell_names(name, shape, suffixes=is_clear)


def _resolve(source: Json, names: Sequence[str]) -> Json:
    if isinstance(source, Mapping):
        return {key: _resolve(part, names) for key, part in source.items()}
    if isinstance(source, list | tuple):
        cells = tuple(header for part in source for header in used(_resolve(str(part), names)))
        return Found(cells, (len(cells),))
    if isinstance(source, int | float):
        return source
    if not isinstance(source, str):
        raise TypeError(f"A column's source is a header, a list or dict of them, not {source!r}.")
    if source in names:
        return Found((source,), None)
    if (found := headers.tree(source.strip(), names)) is None:
        raise ValueError(messages.unknown("column", source, names))
    return found


def _unused(names: Sequence[str], tree: Plan) -> list[str]:
    taken = set(used(tree))
    return [header for header in names if header not in taken]
