"""A CSV table with a header, and a row for each step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from jaxrl.batch import cells
from jaxrl.io import csv_text
from jaxrl.io.logs import chunks
from jaxrl.io.logs.chunks import Chunk, LogError, Source


def read(stream: IO[bytes], name: str, source: Source) -> Iterator[Chunk]:
    reader = csv_text.Reader(stream, chunks.LONGEST_LINE // 16)
    try:
        if not (blocks := list(reader.blocks())):
            return
        tables, numbers = zip(*blocks, strict=True)
        text, lines = cells.of_table(pa.concat_tables(tables)), np.concatenate(numbers)
        raw = {header: reader.tidy(header, x, lines) for header, x in text.items()}
    except csv_text.LineError as error:
        raise LogError(f"{name}, {error}") from None
    yield source.chunk(raw, name, lambda row: f"{name}, line {lines[row]}")
