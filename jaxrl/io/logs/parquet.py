"""Parquet files: jaxrl's own, RLlib's rows and episodes, and plain tables."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxrl.batch import cells, tables
from jaxrl.io.logs import packed, records, rllib_episodes
from jaxrl.io.logs.chunks import Chunk, Source, numbered

FORMAT_VERSION = 1
_KEY = b"jaxrl"
_NARROWEST = 4  # bytes that Parquet decodes a value into


def read(stream: IO[bytes], name: str, source: Source) -> Iterator[Chunk]:
    table = load(stream, source)
    if _KEY in (notes := table.schema.metadata or {}):
        yield from _read_own(table, json.loads(notes[_KEY]), name, source)
        return
    places = numbered(f"{name}, row")
    if table.column_names == ["item"]:
        for row, item in enumerate(table["item"]):
            yield rllib_episodes.read(item.as_py(), places(row), source)
    elif table.num_rows and _holds_whole_batches(table):
        yield from records.read(((places(i), x) for i, x in enumerate(table.to_pylist())), source)
    elif table.num_rows:
        columns = {
            header: x.to_pylist() if x.type == pa.null() or _is_packed(x) else x
            for header, x in cells.of_table(table).items()
            if not header.startswith("__index_level_")  # pandas'
        }
        yield records.read_rows(columns, name, places, source)


def load(stream: IO[bytes], source: Source) -> pa.Table:
    """The whole file, once its size is known to be within the limit."""
    description = pq.read_metadata(stream)
    groups = map(description.row_group, range(description.num_row_groups))
    parts = [group.column(i) for group in groups for i in range(group.num_columns)]
    source.spend(sum(max(x.total_uncompressed_size, _NARROWEST * x.num_values) for x in parts))

    # Repeated text is stored once, so its size shows only when its dictionary has been read.
    text = {x.path_in_schema for x in parts if x.physical_type == "BYTE_ARRAY"}
    text &= set(description.schema.to_arrow_schema().names)
    table = pq.ParquetFile(stream, read_dictionary=text, page_checksum_verification=True).read()
    for number, field in enumerate(table.schema):
        if field.name in text and pa.types.is_dictionary(field.type):
            for part in table.column(number).chunks:
                source.spend(
                    pc.sum(
                        pc.binary_length(part.dictionary).take(part.indices), min_count=0
                    ).as_py()
                )
            is_bytes = field.type.value_type in (pa.binary(), pa.large_binary())
            decoded = table.column(number).cast(
                pa.large_binary() if is_bytes else pa.large_string()
            )
            table = table.set_column(number, field.name, decoded)
    return table


def write(path: Path, chunks: Sequence[Chunk]) -> None:
    """Each policy of a multi-agent batch is a struct column, which is null in the others' rows."""
    description: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if chunks[0].policy is None:
        table = tables.to_arrow(chunks[0].columns)
    else:
        description["env_steps"] = sum(chunk.env_steps for chunk in chunks)
        parts = [tables.to_arrow({str(chunk.policy): chunk.columns}) for chunk in chunks]
        table = pa.concat_tables(parts, promote_options="default")
    table = table.replace_schema_metadata({_KEY: json.dumps(description)})
    pq.write_table(table, path, compression="zstd", write_page_checksum=True)


def _read_own(table: pa.Table, description: Any, name: str, source: Source) -> Iterator[Chunk]:
    if (version := dict(description).get("format_version")) != FORMAT_VERSION:
        raise ValueError(
            f"It has format version {version!r}, and this jaxrl reads version {FORMAT_VERSION}. "
            "Upgrade jaxrl to read it."
        )
    if "env_steps" not in description:
        yield source.own_chunk(cells.of_table(table), name, None, table.num_rows)
        return
    for number, (policy, column) in enumerate(cells.of_table(table).items()):
        rows = column.drop_null()
        raw = dict(zip(rows.type.names, rows.flatten(), strict=True))
        steps = 0 if number else description["env_steps"]
        yield source.own_chunk(raw, f"{name}, policy {policy!r}", policy, steps)


def _holds_whole_batches(table: pa.Table) -> bool:
    first = table.slice(0, 1).to_pylist()[0] if "type" in table.column_names else {}
    return records.is_batch(first)


def _is_packed(column: pa.Array) -> bool:
    return cells.is_text(column) and packed.is_packed(column[0].as_py())
