"""Finds, from the start of a CSV file, its delimiter and the row that is its header."""

import collections
import contextlib
import csv
import functools
import re
from typing import Any, NamedTuple

_DELIMITERS = ",;\t|"
_MOST_ROWS, _MOST_CHARACTERS = 200, 2**15  # that are looked at
_QUANTITIES = {"number", "percentage", "currency", "date", "time", "datetime", "time_hhmm"}


class Layout(NamedTuple):
    """How a CSV file is laid out.

    Attributes:
      names: a header for each column, which may be empty.
      header_line: the header's row, from 1.
      start: the offset in bytes of the row after it.
    """

    delimiter: str
    names: list[str]
    header_line: int
    start: int


def detect(head: bytes) -> Layout:
    """From whole lines. Titles, comments and Excel's `sep=` line may lie above the header."""
    lines = head.splitlines(keepends=True)[:_MOST_ROWS]
    texts = [line.decode("utf-8-sig") for line in lines]
    delimiter = _delimiter("".join(texts)[:_MOST_CHARACTERS])
    reader, rows, ends = csv.reader(texts, delimiter=delimiter, skipinitialspace=True), [], []
    with contextlib.suppress(csv.Error):  # a very long cell, which is below any header
        for row in reader:
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    if not any(map(any, rows)):
        return Layout(delimiter, [], 0, len(head))
    number = _header(rows)
    names = _padded(rows[number], [row for row in rows[number + 1 :] if any(row)])
    return Layout(delimiter, names, number + 1, sum(map(len, lines[: ends[number]])))


def is_quantity(cell: str) -> bool:
    """Whether the text is a number, an amount or a time."""
    return bool(re.search(r"\d", cell)) and _types().detect_type(cell) in _QUANTITIES


def is_numbered(names: list[str]) -> bool:
    """Whether the headers that are numbers count from 0, as pandas names columns."""
    numbers = sorted((name for name in names if is_quantity(name)), key=lambda x: (len(x), x))
    return numbers == list(map(str, range(len(numbers))))


def _delimiter(text: str) -> str:
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(delimiter, '"', "") for delimiter in _DELIMITERS]
    scores = ConsistencyDetector().compute_consistency_scores(text.replace("\0", ""), dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


@functools.cache
def _types() -> Any:
    from clevercsv.detect_type import TypeDetector

    return TypeDetector()


def _header(rows: list[list[str]]) -> int:
    """Of the rows down to the first that is full and has a number, the one with most names."""
    filled = [i for i, row in enumerate(rows) if any(row)]
    cells: collections.Counter[int] = collections.Counter()
    for number in filled:
        cells[_extent(rows[number])] += sum(map(bool, rows[number]))
    usual = max(cells, key=lambda extent: (cells[extent], extent))
    full = [i for i in filled if _extent(rows[i]) >= usual]
    last = next((i for i in full if any(map(is_quantity, rows[i]))), full[0])
    width = max(len(rows[i]) for i in filled if i >= last)

    above = [i for i in filled if i <= last]
    words = [i for i in above if not any(map(is_quantity, rows[i]))]

    def names(number: int) -> int:
        row = rows[number]
        if _extent(row) > width and words and number < words[-1]:  # a title with commas in it
            return -1
        is_named = is_numbered(row) and number == full[0]
        return len(set(filter(None if is_named else _is_word, row)))

    return max(above, key=names)


def _padded(header: list[str], rows: list[list[str]]) -> list[str]:
    """The header, at the length of the rows if they differ only in separators at their ends."""
    named = _extent(header)
    if rows and len(rows[0]) >= named and all(_extent(row) <= named for row in rows):
        return header[:named] + [""] * (len(rows[0]) - named)
    return header


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_quantity(cell)


def _extent(row: list[str]) -> int:
    return next((number for number in range(len(row), 0, -1) if row[number - 1]), 0)
