"""Reads a CSV or Parquet file in blocks, so that its size does not matter."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from jaxrl.tables import arrow, csv_reader
from jaxrl.tables.blocks import Block
from jaxrl.tables.notation import Notation

_MOST_ROWS, _MOST_VALUES = 65536, 2**21  # in a block of Parquet

Blocks = Iterator[tuple[Block, float]]
"""At least one block, each with the share of the file that is read by its end."""


def reader_of(path: Path) -> Callable[[Path], Blocks]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    readers = {".csv": _csv, ".tsv": _csv, ".parquet": _parquet}
    if path.suffix.lower() not in readers:
        raise ValueError(f"The input's name must end in {', '.join(readers)}, unlike {path}.")
    return readers[path.suffix.lower()]


def _csv(path: Path) -> Blocks:
    size = path.stat().st_size
    with path.open("rb") as stream:
        for block in csv_reader.read(stream):
            yield block, stream.tell() / size


def _parquet(path: Path) -> Blocks:
    # Without the first two options, Arrow holds a whole row group, which may be the whole file.
    with (
        pa.OSFile(str(path)) as stream,
        pq.ParquetFile(
            stream, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True
        ) as file,
    ):
        total, done, notation = file.metadata.num_rows, 0, Notation()
        if not total:
            yield Block(arrow.defused(file.schema_arrow.empty_table()), str), 1
            return
        group = file.metadata.row_group(0)
        count = sum(group.column(i).num_values for i in range(group.num_columns))
        rows = min(_MOST_ROWS, _MOST_VALUES * group.num_rows // max(count, 1))
        for batch in file.iter_batches(max(rows, 1), use_threads=False):
            block = Block(arrow.defused(pa.table(batch)), _rows_from(done), notation)
            done += len(batch)
            yield block, done / total


def _rows_from(first: int) -> Callable[[int], str]:
    return lambda row: f"row {first + row}"
