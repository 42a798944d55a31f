"""A CSV table with a header, and a row for each step."""

from __future__ import annotations

import csv
import functools
import re
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxrl.batch import cells
from jaxrl.batch.schema import RowError
from jaxrl.io.logs import chunks
from jaxrl.io.logs.chunks import Chunk, LogError, Source, located

_DELIMITERS = ",;\t|"
_START = re.compile(
    rb"((?:\xef\xbb\xbf)?(?:(?:sep=.|[,;| \t]*)(?:\r\n|\r|\n))*)(.*?)(?:\r\n|\r|\n|$)"
)
"""Excel's `sep=` line and blank rows, and then the header."""
_WITH_COMMA, _WITH_POINT = r"^([^\d.,]?\d+),(\d+(?:[eE][-+]?\d+)?)$", r"^.?\d+\.\d[\d.,]*$"


def read(stream: IO[bytes], name: str, source: Source) -> Iterator[Chunk]:
    longest = chunks.LONGEST_LINE // 16
    start = _START.match(head := stream.read(longest))
    if not start or start.end() == len(head) < longest:
        return
    if start.end() == longest:
        raise ValueError(_too_long(longest))
    header, first = start[2].decode("utf-8"), len(start[0].splitlines()) + 1
    delimiter = max(_DELIMITERS, key=header.count)
    names = next(csv.reader([header], delimiter=delimiter, skipinitialspace=True))
    stream.seek(start.end())
    table, lines = _read_text(stream, name, [x.strip() for x in names], delimiter, first, longest)

    text = {header: pc.utf8_trim_whitespace(x) for header, x in cells.of_table(table).items()}
    is_filled = functools.reduce(pc.or_, (pc.not_equal(x, "") for x in text.values()))
    text = {header: x.filter(is_filled) for header, x in text.items()}
    lines = lines[np.asarray(is_filled)]

    def locate(row: int) -> str:
        return f"{name}, line {lines[row]}"

    if lines.size:
        with located(name, locate):
            text = _with_decimal_points(text) if delimiter == ";" else text
        raw = {header: pc.if_else(pc.equal(x, ""), None, x) for header, x in text.items()}
        yield source.chunk(raw, name, locate)


def _read_text(
    stream: IO[bytes], name: str, names: list[str], delimiter: str, first: int, longest: int
) -> tuple[pa.Table, np.ndarray]:
    """Every cell as text, and each row's line, as a spreadsheet numbers them."""
    blank, ragged = [], []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(delimiter + " \t"):
            blank.append(row.number - 1)
            return "skip"
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=names, block_size=longest, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise ValueError(_too_long(longest)) from None
        if not ragged:
            raise
        raise LogError(
            f"{name}, line {ragged[0].number + first - 1}: It has {ragged[0].actual_columns} "
            f"cells, and the header on line {first - 1} has {len(names)}."
        ) from None
    return table, first + np.delete(np.arange(table.num_rows + len(blank)), blank)


def _with_decimal_points(text: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Semicolons often go with decimal commas, beside which a point may mark thousands."""
    if not any(pc.any(pc.match_substring_regex(x, _WITH_COMMA)).as_py() for x in text.values()):
        return text
    for header, x in text.items():
        if (row := pc.index(pc.match_substring_regex(x, _WITH_POINT), True).as_py()) >= 0:
            raise RowError(
                row,
                f"{header} is {x[row].as_py()!r}, and other cells have decimal commas. Save it "
                "with one decimal mark and none for thousands.",
            )
    return {k: pc.replace_substring_regex(x, _WITH_COMMA, r"\1.\2") for k, x in text.items()}


def _too_long(longest: int) -> str:
    return f"A line is longer than {longest:,} bytes, the limit."
