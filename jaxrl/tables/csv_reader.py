"""Reads CSV as people export it, a block at a time, with every cell as text."""

import re
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxrl.tables import dialect
from jaxrl.tables.blocks import Block
from jaxrl.tables.errors import PlacedError
from jaxrl.tables.notation import Notation

LONGEST_LINE = 2**24
"""In bytes."""

_BLOCK_BYTES = 2**20
_BYTES_A_COLUMN = 2**12  # in a block, so that a wide table's still has some hundred rows
_WHOLE_ROWS = rb"""(?x) (?: (?:
    [^"\r\n]++
    | (?<=[^%(delimiter)b\r\n]) "                  # a quote within a cell is just a character
    | " (?:[^"\r\n]++|"")*+ "
    | " (?:[^"]++|"")*+ " (?=[%(delimiter)b\r\n])  # only a properly closed cell may span lines
)*+ (?:\r\n|\r|\n) )*+"""


def read(stream: IO[bytes]) -> Iterator[Block]:
    """At least one block, without blank rows. Lines are numbered as a spreadsheet's rows are."""
    layout, is_first = _layout(stream), True
    notation = Notation(has_points=layout.delimiter == ",")
    for table, lines in _tables(stream, layout):
        if not (filled := _is_filled(table)).any():
            continue
        table = table if filled.all() else table.filter(filled)
        if is_first:
            notation.survey(table)
            _refuse_units(table, lines[filled])
        is_first = False
        yield Block(table, _places(lines[filled]), notation)
    if is_first:
        empty = pa.schema((name, pa.large_string()) for name in layout.names).empty_table()
        yield Block(empty, str, notation)


def _layout(stream: IO[bytes]) -> dialect.Layout:
    head = stream.read(min(2**18, LONGEST_LINE))
    if len(head.splitlines()) < 20:
        head += stream.read(LONGEST_LINE - len(head))
    if has_more := bool(stream.read(1)):
        head = head[: _after_last_line(head)]
    try:
        layout = dialect.detect(head)
    except UnicodeDecodeError:
        raise _not_utf8() from None
    if not (names := [name for name in layout.names if name]):
        raise ValueError(_too_long() if has_more else "It is empty, without even a header.")
    if all(map(dialect.is_quantity, names)) and not dialect.is_numbered(names):
        raise ValueError("Its first line holds numbers. Put a header above it.")
    return layout


def _tables(stream: IO[bytes], layout: dialect.Layout) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """The rows below the header, with the line of each.

    Arrow's own streaming lets a stray quote swallow rows, and needs blocks of the longest line.
    """
    whole_rows = re.compile(_WHOLE_ROWS % {b"delimiter": re.escape(layout.delimiter.encode())})
    size = max(_BLOCK_BYTES, _BYTES_A_COLUMN * len(layout.names))
    line, text, is_last = layout.header_line + 1, b"", False
    stream.seek(layout.start)
    while not is_last:
        more = stream.read(wanted := min(max(size, len(text)), LONGEST_LINE - len(text)))
        if len(more) < wanted:  # the last line then stays in this block, even without a line end
            more += (rest := stream.read(wanted - len(more)))
            is_last = not rest
        text += more + (stream.read(1) if more.endswith(b"\r") else b"")
        if is_last and text and not text.endswith((b"\n", b"\r")):
            text += b"\n"
        end = next(whole_rows.finditer(text)).end() if b'"' in text else _after_last_line(text)
        if end:
            table, lines, line = _parse(text[:end], layout, line)
            yield table, lines
        text = text[end:]
        if text and is_last:
            raise PlacedError(f"line {line}", "A quoted cell does not end as it should.")
        if len(text) >= LONGEST_LINE:
            raise PlacedError(f"line {line}", _too_long())


def _parse(text: bytes, layout: dialect.Layout, line: int) -> tuple[pa.Table, np.ndarray, int]:
    """The rows of `text`, which starts on `line`, their lines, and the line after them."""
    odd: list[pyarrow.csv.InvalidRow] = []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "error" if row.text.strip(layout.delimiter + " \t") else "skip"

    try:
        text.decode("utf-8")
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                column_names=layout.names, block_size=len(text), use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(layout.names, pa.large_string()), check_utf8=False
            ),
        )
    except UnicodeDecodeError:
        raise _not_utf8() from None
    except pa.ArrowInvalid:
        if not odd:
            raise
        raise PlacedError(
            f"line {line + odd[-1].number - 1}",
            f"It has {odd[-1].actual_columns} cells, and the header on line {layout.header_line} "
            f"has {len(layout.names)}.",
        ) from None
    lines = line + np.arange(len(table) + len(odd))
    return table, np.delete(lines, [row.number - 1 for row in odd]), line + len(lines)


def _after_last_line(text: bytes) -> int:
    return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1


def _places(lines: np.ndarray) -> Callable[[int], str]:
    first = int(lines[0])
    if lines[-1] - first == len(lines) - 1:  # a log keeps this for every block
        return lambda row: f"line {first + row}"
    return lambda row: f"line {lines[row]}"


def _is_filled(table: pa.Table) -> np.ndarray:
    is_filled = pa.repeat(False, len(table))
    for column in table.columns:
        if not pc.all(is_filled).as_py():
            is_filled = pc.or_(is_filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
    return np.asarray(is_filled)


def _refuse_units(table: pa.Table, lines: np.ndarray) -> None:
    if len(table) > 1:
        first, second = (
            [column[row].as_py().strip() for column in table.columns] for row in (0, 1)
        )
        if not any(map(dialect.is_quantity, first)) and sum(map(dialect.is_quantity, second)) > 1:
            raise PlacedError(
                f"line {lines[0]}",
                "It holds no number, like a row of units or a second header. Remove it.",
            )


def _not_utf8() -> ValueError:
    return ValueError("It is not UTF-8. Save it as CSV in UTF-8.")


def _too_long() -> str:
    return f"A line is longer than {LONGEST_LINE:,} bytes, the limit, or a quote is not closed."
