"""Notices a row that sums up the others, which would otherwise pass for data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl.tables import arrow
from jaxrl.tables.blocks import Block
from jaxrl.tables.errors import PlacedError

_TOTAL = (
    r"(?:grand |sub-? ?|gesamt|zwischen|sous-)?(?:total[es]?|totaal|totaux|sum|summe|suma|soma)"
    r"|(?:ins)?gesamt(?:ergebnis)?|total g[eé]n[eé]ral|итого|всего|合计|总计|合計|総計|합계|Σ"
)
_SUMMARY = r"average|avg|mean|overall|all|mittelwert|durchschnitt|moyenne|promedio|平均"
_IS_TOTAL = rf"(?i)^[\s*=]*(?:{_TOTAL})[\s*:.]*$"
_IS_SUBTOTAL = rf"(?i)(?:^|\s)(?:{_TOTAL})[\s*:.]*$|^\s*(?:sub-? ?)?total (?:for |of )?\S+\s*$"
_MENTIONS = rf"(?i)(?:^|[^\pL])(?:{_TOTAL}|{_SUMMARY})(?:$|[^\pL])"

_FOOTER_ROWS = 5  # that may follow a row of means
_LOOKS_LIKE_TOTALS = "It looks like a row of totals"


@dataclasses.dataclass
class _Row:
    place: str
    values: np.ndarray
    label: tuple[int, str] | None  # its column's number, and its text

    def says(self, pattern: str) -> bool:
        return bool(self.label and arrow.matches(pa.array([self.label[1]]), pattern).any())


class Watch:
    """Sees each block of a table in turn, and raises `PlacedError` for a row of totals.

    The first labelled row, and the table's first and last, are held against the sums and means of
    the other rows. At either end, a word such as "Total" is enough if its column has no other.
    """

    def __init__(self) -> None:
        self._first: _Row | None = None
        self._last: _Row | None = None
        self._moments = np.zeros((4, 1))  # sums, rows, rows that are not 0, and sums of squares
        self._rows = 0
        self._suspects: list[tuple[int, _Row]] = []  # which are data, unless they are near the end
        self._labelled: dict[int, int] = {}  # by column, how many cells mention a summary

    def see(self, block: Block, numbers: Mapping[str, np.ndarray]) -> None:
        """`numbers` are the columns, by header, that were read as quantities."""
        numbers = {
            name: x for name, x in numbers.items() if isinstance(x, np.ndarray) and x.ndim == 1
        }
        if not (size := len(block.table)):
            return
        values = np.array(list(numbers.values()), float).reshape(len(numbers), size).T
        texts = {
            number: column
            for number, (name, column) in enumerate(
                zip(block.table.column_names, block.table.columns, strict=True)
            )
            if name not in numbers and arrow.is_text(column)
        }
        marks = {number: _mentions(text) for number, text in texts.items()}

        def row(index: int) -> _Row:
            labels = ((i, texts[i][index].as_py()) for i, mark in marks.items() if mark[index])
            return _Row(block.place(index), values[index].copy(), next(labels, None))

        for number, mark in marks.items():
            if mark.any() and not self._labelled.get(number):
                index = int(mark.argmax())
                if _sums_up(row(index), self._moments + _moments(values[:index])):
                    if row(index).says(_IS_SUBTOTAL):
                        raise _refusal(row(index), "It sums up other rows")
                    self._suspects.append((self._rows + index, row(index)))
            self._labelled[number] = self._labelled.get(number, 0) + int(mark.sum())
        self._moments, self._rows = self._moments + _moments(values), self._rows + size
        self._first, self._last = self._first or row(0), row(size - 1)

    def finish(self) -> None:
        for number, row in self._suspects:
            if self._rows - number <= _FOOTER_ROWS:
                raise _refusal(row, "It sums up other rows")
        for row in filter(None, (self._last, self._first)):
            others = self._moments - _moments(row.values[None])
            if row.label and self._labelled[row.label[0]] == 1:
                if others[1].any() and row.says(_IS_TOTAL):
                    raise _refusal(row, _LOOKS_LIKE_TOTALS)
                if _sums_up(row, others):
                    raise _refusal(row, "It sums up other rows")
            is_sum, is_mean = _agreement(row, others, 1e-3)
            is_evident = is_sum & (others[2] >= 3)
            if is_evident.sum() >= 2 and (is_sum | is_mean | np.isnan(row.values)).all():
                raise _refusal(row, "It holds the totals of the other rows")


def explain(block: Block, row: int) -> None:
    """Raises if a row that cannot be read is labelled as totals, which is then the cause."""
    for column in filter(arrow.is_text, block.table[row : row + 1].columns):
        if arrow.matches(column.combine_chunks(), _IS_TOTAL).any():
            label = 0, column[0].as_py()
            raise _refusal(_Row(block.place(row), np.zeros(0), label), _LOOKS_LIKE_TOTALS)


def _mentions(text: pa.ChunkedArray) -> np.ndarray:
    encoded = pc.dictionary_encode(text.combine_chunks(), null_encoding="encode")
    return arrow.matches(encoded.dictionary, _MENTIONS)[encoded.indices.to_numpy()]


def _moments(values: np.ndarray) -> np.ndarray:
    is_number = np.isfinite(values)
    values = np.where(is_number, values, 0)
    return np.array([values.sum(0), is_number.sum(0), (values != 0).sum(0), (values**2).sum(0)])


def _agreement(row: _Row, moments: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """For each column, whether the row holds the sum, and whether it holds the mean."""
    sums, means = moments[0], moments[0] / np.maximum(moments[1], 1)
    return np.isclose(row.values, sums, tolerance), np.isclose(row.values, means, tolerance)


def _sums_up(row: _Row, moments: np.ndarray) -> bool:
    """A label may also be a choice, such as "average", so the numbers must bear it out."""
    sums, counts, terms, squares = moments
    is_sum, is_mean = _agreement(row, moments, 1e-2)
    agrees = (is_sum | is_mean)[np.isfinite(row.values) & (terms > 0)]
    if not agrees.size:
        return False
    if row.says(_IS_SUBTOTAL):
        return bool(agrees.all() or (is_sum & (terms > 1)).sum() >= agrees.size / 2)
    varies = ~np.isclose(squares * counts, sums**2)
    return bool(agrees.all() and (is_sum & (terms > 1) | is_mean & varies).any())


def _refusal(row: _Row, cause: str) -> PlacedError:
    label = f" ({row.label[1].strip()!r})" if row.label else ""
    return PlacedError(row.place, f"{cause}{label}, and is not data. Remove it.")
