"""Parquet files: jaxrl's own, RLlib's rows and episodes, and plain tables."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from jaxrl._core.types import Json
from jaxrl.batch import conversion
from jaxrl.logs import packed, records, rllib_episodes
from jaxrl.logs.chunks import Chunk, RawTable, Source, numbered
from jaxrl.tables import arrow, binary
from jaxrl.tables.blocks import Block

FORMAT_VERSIONS = 1, 2
"""The second adds labels. Only a batch that has some is written in it."""
_KEY = b"jaxrl"


def read(stream: IO[bytes], name: str, source: Source) -> Iterator[Chunk]:
    table = binary.load_parquet(stream, source.spend)
    if _KEY in (notes := table.schema.metadata or {}):
        yield from _read_own(table, json.loads(notes[_KEY]), name, source)
        return
    places = numbered(f"{name}, row")
    if table.column_names == ["item"]:
        for row, item in enumerate(table["item"]):
            yield rllib_episodes.read(item.as_py(), places(row), source)
    elif table.num_rows and _holds_records(table):
        yield from records.read(
            ((places(i), x) for i, x in enumerate(table.to_pylist())), name, source
        )
    elif table.num_rows:
        columns = {
            header: x.to_pylist() if x.type == pa.null() or _is_packed(x) else x
            for header, x in arrow.columns_of(table).items()
            if not header.startswith("__index_level_")  # pandas'
        }
        raw = records.unpack_rows(columns, name, places, source)
        yield from source.table([RawTable(raw, places, Block(table, numbered("row")))], name)


def write(path: Path, chunks: Sequence[Chunk]) -> None:
    """Each policy of a multi-agent batch is a struct column, which is null in the others' rows."""
    description: dict[str, Json] = {"format_version": 1}
    if words := {chunk.policy or "": dict(chunk.labels) for chunk in chunks if chunk.labels}:
        description = {"format_version": 2, "labels": words}
    if chunks[0].policy is None:
        table = conversion.to_arrow(chunks[0].columns, {})
    else:
        description["env_steps"] = sum(chunk.env_steps for chunk in chunks)
        parts = [conversion.to_arrow({str(chunk.policy): chunk.columns}, {}) for chunk in chunks]
        table = pa.concat_tables(parts, promote_options="default")
    table = table.replace_schema_metadata({_KEY: json.dumps(description)})
    pq.write_table(table, path, compression="zstd", write_page_checksum=True)


def _read_own(table: pa.Table, description: Json, name: str, source: Source) -> Iterator[Chunk]:
    if (version := dict(description).get("format_version")) not in FORMAT_VERSIONS:
        raise ValueError(
            f"It has format version {version!r}, and this jaxrl reads up to version "
            f"{FORMAT_VERSIONS[-1]}. Upgrade jaxrl to read it."
        )
    words = description.get("labels", {})
    if "env_steps" not in description:
        yield source.own_chunk(
            arrow.columns_of(table), name, None, table.num_rows, words.get("", {})
        )
        return
    for number, (policy, column) in enumerate(arrow.columns_of(table).items()):
        raw = arrow.fields_of(column.drop_null())
        steps = 0 if number else description["env_steps"]
        yield source.own_chunk(
            raw, f"{name}, policy {policy!r}", policy, steps, words.get(policy, {})
        )


def _holds_records(table: pa.Table) -> bool:
    """Whether each row is a whole batch, or has a record in one cell."""
    first = table[:1].to_pylist()[0] if {"type", "value"} & {*table.column_names} else {}
    return records.is_batch(first) or records.unwrap(first) is not first


def _is_packed(column: pa.Array) -> bool:
    return arrow.is_text(column) and packed.is_packed(column[0].as_py())
