"""Reads a CSV or Parquet file of observations in blocks, so that its size does not matter."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxrl.inputs import containers, values
from jaxrl.io import csv_text

_CSV_BLOCK = 2**20  # bytes, and so the longest line
_MOST_ROWS, _MOST_VALUES = 65536, 2**21  # in a block of Parquet

Blocks = Iterator[tuple[containers.Table, float]]
"""At least one block, each with the share of the file that is read by its end."""


def reader_of(path: Path) -> Callable[[Path], Blocks]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    readers = {".csv": _csv, ".tsv": _csv, ".parquet": _parquet}
    if path.suffix.lower() not in readers:
        raise ValueError(f"The input's name must end in {', '.join(readers)}, unlike {path}.")
    return readers[path.suffix.lower()]


class _Lines(containers.Table):
    """Cells stay text, apart from those that are read as features."""

    def __init__(self, table: pa.Table, lines: np.ndarray, reader: csv_text.Reader) -> None:
        super().__init__(table)
        self._lines, self._reader = lines, reader

    def place(self, row: int) -> str:
        return f"line {self._lines[row]}"

    def _read(self, name: str, column: Any, rows: slice) -> np.ndarray:
        text = column[rows].combine_chunks()
        with contextlib.suppress(pa.ArrowInvalid):  # most files need no tidying
            if not self._reader.may_have_decimal_commas:
                return values.read(name, text.cast(pa.float64()))
        return values.read(name, self._reader.tidy(name, text, self._lines[rows]))


class _Batch(containers.Table):
    def __init__(self, table: pa.Table, first_row: int) -> None:
        super().__init__(table)
        self._first_row = first_row

    def place(self, row: int) -> str:
        return f"row {self._first_row + row}"


def _csv(path: Path) -> Blocks:
    with pa.OSFile(str(path)) as stream:
        try:
            reader = csv_text.Reader(stream, _CSV_BLOCK)
        except UnicodeDecodeError:
            raise ValueError("Its header is not UTF-8. Save it as CSV in UTF-8.") from None
        names = [name for name in reader.names if name]
        if not names:
            raise ValueError("It is empty, without even a header.")
        is_numbered = set(names) == set(map(str, range(len(names))))
        if not is_numbered and all(re.fullmatch(r"[-+]?[.,]?\d[-+.,eE\d]*", x) for x in names):
            raise ValueError("Its first line holds numbers. Put a header above it.")
        size, done = stream.size(), 0
        for table, lines in reader.blocks():
            done += _CSV_BLOCK
            yield _Lines(table, lines, reader), min(done / size, 1)
        if not done:
            empty = pa.schema((name, pa.large_string()) for name in names).empty_table()
            yield _Lines(empty, np.zeros(0), reader), 1


def _parquet(path: Path) -> Blocks:
    # Without the first two options, Arrow holds a whole row group, which may be the whole file.
    with pq.ParquetFile(
        path, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True
    ) as file:
        total, done = file.metadata.num_rows, 0
        if not total:
            yield _Batch(file.schema_arrow.empty_table(), 0), 1
            return
        group = file.metadata.row_group(0)
        count = sum(group.column(i).num_values for i in range(group.num_columns))
        rows = min(_MOST_ROWS, _MOST_VALUES * group.num_rows // max(count, 1))
        for batch in file.iter_batches(max(rows, 1), use_threads=False):
            yield _Batch(pa.table(batch), done), (done + len(batch)) / total
            done += len(batch)
