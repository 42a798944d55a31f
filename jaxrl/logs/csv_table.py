"""A CSV table with a header, and a row for each step."""

from collections.abc import Iterator
from typing import IO

from jaxrl.logs.chunks import Chunk, RawTable, Source
from jaxrl.tables import arrow, csv_reader
from jaxrl.tables.blocks import Block


def read(stream: IO[bytes], name: str, source: Source) -> Iterator[Chunk]:
    blocks = (_rows(block, name) for block in csv_reader.read(stream) if len(block.table))
    return source.table(blocks, name)


def _rows(block: Block, name: str) -> RawTable:
    place = block.place  # and not the block, whose text would stay in memory
    return RawTable(arrow.columns_of(block.table), lambda row: f"{name}, {place(row)}", block)
