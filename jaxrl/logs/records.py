"""RLlib's records. One is a batch, a multi-agent batch or a single row."""

import collections
import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping

from jaxrl._core.types import Cells, Json, PyTree
from jaxrl.batch import schema
from jaxrl.logs import packed, tuples
from jaxrl.logs.chunks import Chunk, Locate, LogError, RawTable, Source, located, numbered
from jaxrl.tables import cells
from jaxrl.tables.errors import RowError

Record = tuple[str, dict[str, Json]]
"""A record's place, and its contents."""

_NOT_DATA = ("type", "infos")
_MAY_BE_TUPLES = {*schema.VECTORS, "prev_actions"}
_ROWS_AT_ONCE = 4096


def read(records: Iterable[Record], name: str, source: Source) -> list[Chunk]:
    layouts: dict[str | None, tuples.Layouts] = collections.defaultdict(tuples.Layouts)
    results: list[list[Chunk] | Record] = []  # a record waits if later ones may explain it
    unwrapped = ((where, unwrap(record)) for where, record in records)
    tables: list[Chunk] = []
    for keys, run in itertools.groupby(unwrapped, lambda x: _keys_of_a_row(x, source)):
        if keys is not None:
            tables += source.table(_as_columns(run, source), name)
            if len(tables) > 1 and any(x.timing.clock is not None for x in (tables[0], tables[-1])):
                raise LogError(
                    f"{tables[-1].locate(0)}: It does not have the same keys as the rows before, "
                    "so they cannot all be put in order of time."
                )
            results.append(tables[-1:])
            continue
        for where, record in run:
            try:
                results.append(list(_read_batch(record, where, source, layouts, is_final=False)))
            except tuples.Undecided:
                results.append((where, record))
    return [
        chunk
        for x in results
        for chunk in (x if isinstance(x, list) else _read_batch(x[1], x[0], source, layouts, True))
    ]


def unwrap(record: dict[str, Json]) -> dict[str, Json]:
    """Ray Data puts each record that is no table's row in a column called `value`."""
    inner = record.get("value")
    if isinstance(inner, str) and len(record) == 1 and inner.startswith("{"):
        inner = json.loads(inner)
    return inner if isinstance(inner, dict) and not {"type", "rewards"} & record.keys() else record


def unpack_rows(
    columns: Mapping[str, PyTree], where: str, locate: Locate, source: Source
) -> dict[str, PyTree]:
    """The columns that are data. Those that are lists may have compressed items."""
    raw = {}
    with located(where, locate):
        for name, values in columns.items():
            is_list = isinstance(values, list)
            if _is_note(name, values) or (is_list and _is_blank(name, values)):
                continue
            if is_list and values and packed.is_packed(values[0]):
                values = [_unpack_row(name, row, x, source) for row, x in enumerate(values)]
            raw[name] = values
    return raw


def is_batch(record: Mapping[str, Json]) -> bool:
    """A row that was cut from a batch may still have its type."""
    has_type = record.get("type") in ("SampleBatch", "MultiAgentBatch")
    return has_type and not isinstance(record.get("rewards"), int | float)


def _keys_of_a_row(record: Record, source: Source) -> frozenset[str] | None:
    """Those that have a meaning, or None if the record is a batch."""
    where, contents = record
    return None if is_batch(contents) else source.known_headers(tuple(contents), where)


def _as_columns(records: Iterator[Record], source: Source) -> Iterator[RawTable]:
    """From records that are rows. A key that only some have is left out."""
    names = None
    while rows := list(itertools.islice(records, _ROWS_AT_ONCE)):
        places, keys = [where for where, _ in rows], {key: None for _, row in rows for key in row}
        columns = {name: [row.get(name) for _, row in rows] for name in keys}
        raw = unpack_rows(columns, places[0], places.__getitem__, source)
        names = names or list(raw)
        source.left_out |= {name for name in raw if name not in names}
        raw = {name: raw.get(name, [None] * len(rows)) for name in names}
        words = {k: cells.as_arrow(x) for k, x in raw.items() if isinstance(x[0], str)}
        yield RawTable(raw | words, places.__getitem__)


def _read_batch(
    record: dict[str, Json],
    where: str,
    source: Source,
    layouts: Mapping[str | None, tuples.Layouts],
    is_final: bool,
) -> Iterator[Chunk]:
    if record["type"] == "SampleBatch":
        yield _read_columns(record, where, source, layouts[None], is_final)
        return
    batches, count = record.get("policy_batches"), record.get("count")
    if not isinstance(batches, dict) or not isinstance(count, int) or count < 0:
        raise LogError(f"{where}: A MultiAgentBatch needs policy_batches and a count.")
    for policy, columns in batches.items():
        if not isinstance(columns, dict):
            raise LogError(f"{where}: The batch of the policy {policy!r} is not an object.")
        place = f"{where}, policy {policy!r}"
        if (chunk := _read_columns(columns, place, source, layouts[policy], is_final)).size:
            yield dataclasses.replace(chunk, policy=policy, env_steps=count)
            count = 0


def _read_columns(
    record: Mapping[str, Json], where: str, source: Source, layouts: tuples.Layouts, is_final: bool
) -> Chunk:
    """Lists that nothing explains by the end of a file are steps, unless they are actions."""
    columns = {name: values for name, values in record.items() if name not in _NOT_DATA}
    if isinstance(rewards := columns.get("rewards"), list) and rewards:
        for name in columns.keys() & _MAY_BE_TUPLES:
            assumes_rows = is_final and (name != "actions" or name in source.mapping)
            with located(where) if is_final else contextlib.nullcontext():
                columns[name] = layouts.split(name, columns[name], len(rewards), assumes_rows)
    with located(where):
        columns |= {
            k: packed.unpack(k, x, source) for k, x in columns.items() if packed.is_packed(x)
        }
    locate = numbered(f"{where}, row")
    return source.chunk(unpack_rows(columns, where, locate, source), where, locate)


def _unpack_row(name: str, row: int, value: Json, source: Source) -> PyTree:
    try:
        return packed.unpack(name, value, source) if packed.is_packed(value) else value
    except ValueError as error:
        raise RowError(row, str(error)) from error


def _is_note(name: str, values: Cells) -> bool:
    """Whether RLlib's rows have the column, and it is not data."""
    return name == "infos" or (name == "type" and str(values[0]) == "SampleBatch")


def _is_blank(name: str, values: list[Json]) -> bool:
    return name not in schema.KNOWN and all(value is None for value in values)
