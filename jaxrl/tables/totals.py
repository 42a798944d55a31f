"""Notices a row that sums up the others, which would otherwise pass for data."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl.tables import arrow, sums
from jaxrl.tables.blocks import Block
from jaxrl.tables.errors import PlacedError

_TOTAL = (
    r"(?:grand |sub-? ?|gesamt|zwischen|sous-)?(?:total[es]?|totaal|totaux|sum|summe|suma|soma)"
    r"|(?:ins)?gesamt|(?:gesamt|teil)?ergebnis|total g[eé]n[eé]ral"
    r"|итого|всего|合计|总计|合計|総計|합계|Σ"
)
_SUMMARY = r"average|avg|mean|overall|all|mittelwert|durchschnitt|moyenne|promedio|平均"
_IS_TOTAL = rf"(?i)^[\s*=]*(?:{_TOTAL})[\s*:.]*$"
_IS_SUBTOTAL = rf"(?i)(?:^|\s)(?:{_TOTAL})[\s*:.]*$|^\s*(?:sub-? ?)?total (?:for |of )?\S+\s*$"
_MENTIONS = rf"(?i)(?:^|[^\pL])(?:{_TOTAL}|{_SUMMARY})(?:$|[^\pL])"
_STATISTIC = (
    rf"(?i)^[\s*=]*(?:{_TOTAL}|{_SUMMARY}|median|count|anzahl|variance|std\.? ?(?:dev)?|stdev"
    r"|standard deviation|minimum|maximum)(?: ?\(.*\))?[\s*:.]*$"
)
_EXTREME = r"(?i)^\s*(?:min|max|sd|\d\d%)[\s:.]*$"
_TOTAL_OF = rf"(?i)^(?:{_TOTAL})(?: for| of)?[\s:]+|[\s:-]+(?:{_TOTAL})[\s*:.]*$"

_FOOTER_ROWS = 5  # that may follow a row of means
_TAIL_ROWS = 8  # in a block of summaries
_SAMPLE_ROWS = 200  # that show what a column's cells are like
_LOOKS_LIKE_TOTALS = "It looks like a row of totals"


@dataclasses.dataclass
class _Row:
    place: str
    values: np.ndarray
    label: tuple[int, str] | None  # its column's number, and its text
    texts: dict[int, str] = dataclasses.field(default_factory=dict)  # by column

    def says(self, pattern: str) -> bool:
        return bool(self.label and _says(self.label[1], pattern))

    def sums_up(self, others: np.ndarray) -> bool:
        return sums.bear_out(self.values, others, self.says(_IS_SUBTOTAL))


class Watch:
    """Sees each block of a table in turn, and raises `PlacedError` for a row of totals.

    The first labelled row, the table's first and its last few are held against the sums and means
    of the other rows. At either end, a word such as "Total" is enough if its column has no other.

    Args:
      key: the header of the column, if any, whose cells name groups of rows.
    """

    def __init__(self, key: str | None = None) -> None:
        self._key, self._key_number = key, -1
        self._quantities: list[str] = []  # their headers
        self._head: list[_Row] = []
        self._tail: list[_Row] = []
        self._moments = np.zeros((4, 1))
        self._rows = 0
        self._sample: dict[int, list[str]] = {}  # by column, its first cells
        self._suspects: list[tuple[int, _Row]] = []  # which are data, unless they are near the end
        self._labelled: dict[int, int] = {}  # by column, how many cells mention a summary

    def see(self, block: Block, numbers: Mapping[str, np.ndarray]) -> None:
        """`numbers` are the columns, by header, that were read as quantities."""
        if not (size := len(block.table)):
            return
        values = self._values(numbers, size)
        names = block.table.column_names
        self._key_number = names.index(self._key) if self._key in names else -1
        texts = {
            number: column
            for number, column in enumerate(block.table.columns)
            if names[number] not in self._quantities and arrow.is_text(column)
        }
        marks = {number: _mentions(text) for number, text in texts.items()}

        def row(index: int) -> _Row:
            own = {i: (text[index].as_py() or "").strip() for i, text in texts.items()}
            labels = ((i, own[i]) for i, mark in marks.items() if mark[index])
            return _Row(block.place(index), values[index].copy(), next(labels, None), own)

        for number, mark in marks.items():
            if mark.any() and not self._labelled.get(number):
                index = int(mark.argmax())
                if row(index).sums_up(self._moments + sums.moments(values[:index])):
                    if row(index).says(_IS_SUBTOTAL):
                        raise _refusal(row(index), "It sums up other rows")
                    self._suspects.append((self._rows + index, row(index)))
            if number == self._key_number and mark.any():
                for index in np.flatnonzero(mark & _names_a_group(texts[number]))[:1]:
                    raise _refusal(row(int(index)), _LOOKS_LIKE_TOTALS)
            self._labelled[number] = self._labelled.get(number, 0) + int(mark.sum())
            more = texts[number][: max(_SAMPLE_ROWS - self._rows, 0)].to_pylist()
            self._sample.setdefault(number, []).extend((x or "").strip() for x in more)
        self._moments, self._rows = self._moments + sums.moments(values), self._rows + size
        self._head = self._head or [row(0)]
        last = map(row, range(max(size - _TAIL_ROWS, 0), size))
        self._tail = [*self._tail, *last][-_TAIL_ROWS:]

    def finish(self) -> None:
        for number, row in self._suspects:
            if self._rows - number <= _FOOTER_ROWS:
                raise _refusal(row, "It sums up other rows")
        for count in range(min(len(self._tail), self._rows - 1), 0, -1):
            self._check(self._tail[-count:], slice(self._rows - count), self._tail[:-count])
        if self._rows > 1:
            self._check(self._head, slice(1, None), [])

    def _values(self, numbers: Mapping[str, np.ndarray], size: int) -> np.ndarray:
        """[rows, the first block's quantities], with NaN for a column that has turned to text."""
        flat = {name: x for name, x in numbers.items() if isinstance(x, np.ndarray) and x.ndim == 1}
        if not self._rows:
            self._quantities = list(flat)
        columns = [flat.get(name, np.full(size, np.nan)) for name in self._quantities]
        return np.array(columns, float).reshape(len(columns), size).T

    def _check(self, rows: list[_Row], body: slice, near: list[_Row]) -> None:
        """Raises if `rows`, which lie at one end of the table, summarise those of its `body`.

        `near` are rows of the body that the sample may lack.
        """
        row, others = rows[0], self._moments - sums.moments(np.array([x.values for x in rows]))
        if len(rows) == 1 and row.label and self._labelled[row.label[0]] == 1:
            if others[1].any() and row.says(_IS_TOTAL):
                raise _refusal(row, _LOOKS_LIKE_TOTALS)
            if row.sums_up(others):
                raise _refusal(row, "It sums up other rows")
        stands_out = is_member = False
        for number, sample in self._sample.items():
            own, beside = ([x.texts.get(number, "") for x in part] for part in (rows, near))
            cells = sample[body]
            if not (cells and all(own)) or set(own) & {*cells, *beside}:
                is_member |= number == self._key_number
                continue
            is_foreign = all(map(_has_digit, cells)) and not _has_digit(own[0])
            if (is_foreign or number == self._key_number) and _are_statistics(own, is_foreign):
                raise _refusal(dataclasses.replace(row, label=(number, own[0])), _LOOKS_LIKE_TOTALS)
            is_lone = 2 * len(set(cells)) <= len(cells) and len(set(own)) == len(own)
            stands_out |= is_foreign or (is_lone and not _has_digit(own[0]))
        is_placed = stands_out or (len(rows) == 1 and not is_member)
        if is_placed and sums.are_evident(row.values, others, stands_out):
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


def _names_a_group(text: pa.ChunkedArray) -> np.ndarray:
    """Which cells are another of the column's and a word for totals, as "North Total" is."""
    cells = pc.utf8_trim_whitespace(text.combine_chunks())
    groups = pc.replace_substring_regex(cells, _TOTAL_OF, "")
    return arrow.to_mask(pc.and_(pc.not_equal(groups, cells), pc.is_in(groups, cells)))


def _are_statistics(labels: list[str], is_foreign: bool) -> bool:
    """Max alone may be somebody's name, if the column holds names."""
    pattern = f"{_STATISTIC}|{_EXTREME}" if is_foreign or len(set(labels)) > 1 else _STATISTIC
    if len(set(labels)) < len(labels) and not is_foreign:  # an episode, such as that of "All"
        pattern = _IS_TOTAL
    return all(_says(label, pattern) for label in labels)


def _says(text: str, pattern: str) -> bool:
    return bool(arrow.matches(pa.array([text]), pattern).any())


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _refusal(row: _Row, cause: str) -> PlacedError:
    label = f" ({row.label[1].strip()!r})" if row.label else ""
    return PlacedError(row.place, f"{cause}{label}, and is not data. Remove it.")
