"""Reads CSV as spreadsheets save it, a block at a time, with every cell as text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_DELIMITERS = ",;\t|"
_QUOTED = rb'(?<![^,;|\t\r\n\xbf])"(?:[^"]|"")*+"'  # at the start of a cell
_START = re.compile(
    rb"((?:\xef\xbb\xbf)?(?:(?:sep=.|[,;| \t]*)(?:\r\n|\r|\n))*)"
    rb"((?:%b|[^\r\n])*+)(?:\r\n|\r|\n|$)" % _QUOTED
)
"""Excel's `sep=` line and blank rows, and then the header."""
_WITH_COMMA, _WITH_POINT = r"^([^\d.,]?\d+),(\d+(?:[eE][-+]?\d+)?)$", r"^.?\d+\.\d[\d.,]*$"


class LineError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class Reader:
    """Lines are numbered as a spreadsheet's rows are. `longest` limits their length, in bytes."""

    def __init__(self, stream: IO[bytes], longest: int) -> None:
        self._stream, self._longest = stream, longest
        start = _START.match(head := stream.read(longest))
        assert start  # every part of the pattern may be empty
        if start.end() == longest:
            raise self._too_long()
        header = start[2].decode("utf-8")
        self._header_line = len(re.findall(rb"\r\n?|\n", start[1])) + 1
        self._delimiter = max(_DELIMITERS, key=re.sub(_QUOTED, b"", start[2]).decode().count)
        names = next(csv.reader([header], delimiter=self._delimiter, skipinitialspace=True), [])
        self.names = [name.strip() for name in names]
        self.may_have_decimal_commas = self._delimiter == ";"
        self._has_rows = start.end() < len(head)
        self._has_commas = False
        self._with_point: LineError | None = None
        self._first_row = start.end()
        stream.seek(self._first_row)

    def blocks(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """The rows that are not blank, in their named columns, and the line of each."""
        named = [number for number, name in enumerate(self.names) if name]
        has_breaks = False
        for block, lines in self._parse() if self._has_rows and named else ():
            has_breaks = has_breaks or any(map(_has_line_break, block.columns))
            table = pa.table(block.select(named))
            is_filled = pa.repeat(False, len(table))
            for column in table.columns:
                if not pc.all(is_filled).as_py():
                    is_filled = pc.or_(is_filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
            if (filled := np.asarray(is_filled)).any():
                yield table if filled.all() else table.filter(filled), lines[filled]
        if has_breaks:
            self._check_quotes()

    def tidy(self, header: str, text: pa.Array, lines: np.ndarray) -> pa.Array:
        """Cells without padding, with decimal points, and null where they are empty."""
        text = pc.utf8_trim_whitespace(text)
        if self.may_have_decimal_commas:
            text = self._with_decimal_points(header, text, lines)
        return pc.if_else(pc.equal(text, ""), None, text)

    def _check_quotes(self) -> None:
        """Arrow lets a stray quote swallow the rows after it, as one cell of many lines."""
        self._stream.seek(self._first_row)
        text, line = io.TextIOWrapper(self._stream, "latin-1", newline=""), self._header_line + 1
        try:
            for _ in csv.reader(text, delimiter=self._delimiter, strict=True):
                line += 1
        except csv.Error as error:
            raise LineError(line, f"A quoted cell does not end as it should: {error}.") from None
        finally:
            text.detach()

    def _with_decimal_points(self, header: str, text: pa.Array, lines: np.ndarray) -> pa.Array:
        """Semicolons often go with decimal commas, beside which a point may mark thousands."""
        self._has_commas |= bool(pc.any(pc.match_substring_regex(text, _WITH_COMMA)).as_py())
        if (row := pc.index(pc.match_substring_regex(text, _WITH_POINT), True).as_py()) >= 0:
            self._with_point = self._with_point or LineError(
                lines[row],
                f"{header} is {text[row].as_py()!r}, and other cells have decimal commas. Save it "
                "with one decimal mark and none for thousands.",
            )
        if self._has_commas and self._with_point:
            raise self._with_point
        return pc.replace_substring_regex(text, _WITH_COMMA, r"\1.\2") if self._has_commas else text

    def _parse(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        skipped, ragged, next_row = [], [], 1

        def note(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(self._delimiter + " \t"):
                skipped.append(row.number)
                return "skip"
            ragged.append(row)
            return "error"

        try:
            for block in pyarrow.csv.open_csv(
                self._stream,
                pyarrow.csv.ReadOptions(
                    column_names=self.names, block_size=self._longest, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=note,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.large_string())
                ),
            ):
                rows = next_row + np.arange(len(block) + len(skipped))
                rows = rows[~np.isin(rows, skipped)][: len(block)]
                next_row = rows[-1] + 1 if len(rows) else next_row
                skipped[:] = [row for row in skipped if row >= next_row]
                yield block, self._header_line + rows
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise self._too_long() from None
            if "invalid UTF8" in str(error):
                raise ValueError("It is not UTF-8. Save it as CSV in UTF-8.") from None
            if not ragged:
                raise
            raise LineError(
                self._header_line + ragged[0].number,
                f"It has {ragged[0].actual_columns} cells, and the header on line "
                f"{self._header_line} has {len(self.names)}.",
            ) from None

    def _too_long(self) -> ValueError:
        return ValueError(
            f"A line is longer than {self._longest:,} bytes, the limit, or a quote is not closed."
        )


def _has_line_break(cells: pa.Array) -> bool:
    text = bytes(cells.buffers()[2] or b"")
    return b"\n" in text or b"\r" in text
