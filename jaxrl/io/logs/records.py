"""RLlib's records. One is a batch, a multi-agent batch or a single row."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxrl.batch import schema
from jaxrl.io.logs import packed
from jaxrl.io.logs.chunks import Chunk, Locate, Source, located, numbered

Record = tuple[str, dict[str, Any]]
"""A record's place, and its contents."""

_NOT_DATA = ("type", "infos")
_ROWS_AT_ONCE = 4096


def read(records: Iterable[Record], source: Source) -> Iterator[Chunk]:
    for keys, run in itertools.groupby(records, _keys_of_a_row):
        if keys is None:
            for where, record in run:
                yield from _read_batch(record, where, source)
        while keys is not None and (rows := list(itertools.islice(run, _ROWS_AT_ONCE))):
            places = [where for where, _ in rows]
            columns = {name: [row[name] for _, row in rows] for name in rows[0][1]}
            yield read_rows(columns, places[0], places.__getitem__, source)


def read_rows(columns: Mapping[str, Any], where: str, locate: Locate, source: Source) -> Chunk:
    """From columns that are lists, in which any item may be compressed, or else arrays."""
    raw = {}
    with located(where, locate):
        for name, values in columns.items():
            is_list = isinstance(values, list)
            if _is_note(name, values) or (is_list and _is_blank(name, values)):
                continue
            if is_list and values and packed.is_packed(values[0]):
                values = [_unpack_row(name, row, x, source) for row, x in enumerate(values)]
            raw[name] = values
    return source.chunk(raw, where, locate)


def is_batch(record: Mapping[str, Any]) -> bool:
    """A row that was cut from a batch may still have its type."""
    has_type = record.get("type") in ("SampleBatch", "MultiAgentBatch")
    return has_type and not isinstance(record.get("rewards"), int | float)


def _keys_of_a_row(record: Record) -> frozenset[str] | None:
    return None if is_batch(record[1]) else frozenset(record[1])


def _read_batch(record: dict[str, Any], where: str, source: Source) -> Iterator[Chunk]:
    if record["type"] == "SampleBatch":
        yield _read_columns(record, where, source)
        return
    with located(where):
        batches, count = record.get("policy_batches"), record.get("count")
        if not isinstance(batches, dict) or not isinstance(count, int) or count < 0:
            raise ValueError("A MultiAgentBatch needs policy_batches and a count.")
        for policy, columns in batches.items():
            if not isinstance(columns, dict):
                raise ValueError(f"The batch of the policy {policy!r} is not an object.")
            chunk = _read_columns(columns, f"{where}, policy {policy!r}", source)
            if chunk.size:
                yield dataclasses.replace(chunk, policy=policy, env_steps=count)
                count = 0


def _read_columns(record: Mapping[str, Any], where: str, source: Source) -> Chunk:
    with located(where):
        columns = {
            name: packed.unpack(name, values, source) if packed.is_packed(values) else values
            for name, values in record.items()
            if name not in _NOT_DATA
        }
    return read_rows(columns, where, numbered(f"{where}, row"), source)


def _unpack_row(name: str, row: int, value: Any, source: Source) -> Any:
    try:
        return packed.unpack(name, value, source) if packed.is_packed(value) else value
    except ValueError as error:
        raise schema.RowError(row, str(error)) from error


def _is_note(name: str, values: Any) -> bool:
    """Whether RLlib's rows have the column, and it is not data."""
    return name == "infos" or (name == "type" and str(values[0]) == "SampleBatch")


def _is_blank(name: str, values: list[Any]) -> bool:
    return name not in schema.KNOWN and all(value is None for value in values)
