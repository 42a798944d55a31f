"""Numbers as people write them: 1.234,5 or (3.5) or 25% or $12 or yes."""

import bisect
import contextlib
import reprlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl.tables.arrow import matches, to_mask
from jaxrl.tables.errors import RowError, refuse

_YES = ("true", "yes", "on", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "sim", "vero")
_NO = ("false", "no", "off", "falsch", "nein", "faux", "non", "falso", "não")
_SURVEYED_CELLS = 50_000
_AMBIGUOUS = r"^[-+]?[1-9]\d{{0,2}}[{0}]\d{{3}}$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{1} '\x{{2019}}]\d{{3}})+([{0}]\d*)?$"
_DECIMAL = r"^[-+]?\d*[{0}]\d+([eE][-+]?\d+)?$"
_OTHER = {".": ",", ",": "."}


class Notation:
    """Reads one table's text as numbers, and remembers which decimal mark its columns use.

    A cell such as 1.200 may be 1.2 or 1200. The rest of its column decides, or else the rest of the
    table, or else `has_points`: whether the format makes a point the usual decimal mark.
    """

    def __init__(self, has_points: bool = True) -> None:
        self._has_points = has_points
        self._in_table: set[str] = set()
        self._in_column: dict[str, str] = {}
        self._grouped: set[str] = set()

    def survey(self, table: pa.Table) -> None:
        """Learns the decimal marks of the table's first rows."""
        head = table[: max(1, _SURVEYED_CELLS // table.num_columns)]
        text = _bare(tidy(pa.concat_arrays([x.combine_chunks() for x in head.columns])))[0]
        is_word = matches(text, r"[^\d.,' eE+-]").reshape(head.num_columns, -1)
        is_counted = np.repeat(~is_word.any(axis=1), len(head))  # as its column has only numbers
        self._in_table = {mark for mark in ".," if (_shows(text, mark) & is_counted).any()}
        if self._in_table and self._has_points:  # a quoted "1,2" elsewhere may be a list
            self._in_table.add(".")

    def numbers(self, name: str, text: pa.Array) -> pa.Array:
        """Numbers or booleans, and null for an empty cell. Other text raises `RowError`."""
        if (parsed := self._plain_numbers(name, text)) is not None:
            return parsed
        text = tidy(text)
        if (flags := booleans(text)) is not None:
            return flags
        if pc.any(pc.starts_with(text, "[")).as_py():
            return self._lists(name, text)
        bare, symbols = _bare(text)
        parsed = _cast(name, self._with_points(name, bare, text), text)
        return parsed if symbols is None else _scaled(name, parsed, symbols, text)

    def _plain_numbers(self, name: str, text: pa.Array) -> pa.Array | None:
        """The quick way, for a column of plain numbers. It gives None for any other."""
        if (parsed := _attempt(text, pa.int64())) is not None:
            return parsed
        mark = self._usual_mark()
        if mark is None or self._in_column.get(name, mark) != mark:
            return None
        if self._hides_thousands(name, text):
            return None
        if mark == ",":
            if pc.any(pc.match_substring(text, ".")).as_py():
                return None
            text = pc.replace_substring(text, ",", ".")
        if (parsed := _attempt(text, pa.float64())) is not None:
            self._in_column[name] = mark
        return parsed

    def _hides_thousands(self, name: str, text: pa.Array) -> bool:
        """A program that pads 1.2 to 1.200 would not leave 950 in the same column bare."""
        if self._in_table or name in self._in_column or _shows(text, ".").any():
            return False
        padded, bare = r"^[-+]?[1-9]\d{0,2}\.\d\d0$", r"^[-+]?[1-9]\d{0,2}$"
        return bool(matches(text, padded).any() and matches(text, bare).any())

    def _usual_mark(self) -> str | None:
        marks = self._in_table or ({"."} if self._has_points else set())
        return next(iter(marks)) if len(marks) == 1 else None

    def _with_points(self, name: str, bare: pa.Array, text: pa.Array) -> pa.Array:
        """The cells with decimal points, and no marks for thousands."""

        def blame(faulty: np.ndarray, cause: str) -> None:
            refuse(faulty, lambda row: f"{name} is {text[row].as_py()!r}, {cause}")

        shown = {mark: _shows(bare, mark) for mark in ".,"}
        if marks := [mark for mark in shown if shown[mark].any()]:
            self._in_column.setdefault(name, min(marks, key=lambda mark: shown[mark].argmax()))
        own = self._in_column.get(name)
        mark = None if self._hides_thousands(name, bare) else own or self._usual_mark()
        if mark is None or not (own or self._in_table):
            blame(
                matches(bare, _AMBIGUOUS.format(_OTHER[mark] if mark else ".,")),
                "which is ambiguous: its mark may be for decimals or for thousands. Save the table "
                "without marks for thousands, or with another number of decimals.",
            )
        mark = mark or "."
        doubtful = matches(bare, _AMBIGUOUS.format(_OTHER[mark]))
        is_grouped = matches(bare, _GROUPED.format(mark, _OTHER[mark]))
        if (is_grouped & ~doubtful).any():
            self._grouped.add(name)
        blame(
            shown[_OTHER[mark]] | doubtful & bool(own and name not in self._grouped),
            f"and other cells have decimal {'points' if mark == '.' else 'commas'}. Save it with "
            "one decimal mark and none for thousands.",
        )
        if is_grouped.any():
            bare = pc.if_else(
                is_grouped, pc.replace_substring_regex(bare, rf"[^\d{mark}-]", ""), bare
            )
        return pc.replace_substring(bare, ",", ".") if mark == "," else bare

    def _lists(self, name: str, text: pa.Array) -> pa.Array:
        """Cells such as [0.5, 1.5] and [0.5 1.5], as pandas writes lists and arrays."""
        is_list = matches(text, r"^\[[^\[\]]*\]$")
        refuse(~is_list, lambda row: _not_a_number(name, text, row))
        inner = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(text, 1, -1))
        lists = pc.split_pattern_regex(inner, r"\s*,\s*|\s+")
        try:
            items = _cast(name, lists.flatten(), lists.flatten())
        except RowError as error:
            raise RowError(pc.list_parent_indices(lists)[error.row].as_py(), error.cause) from None
        return pa.ListArray.from_arrays(lists.offsets, items)


def are_plain(text: pa.Array) -> bool:
    """Whether the cells are numbers as programs write them."""
    return _attempt(text, pa.float64()) is not None


def tidy(text: pa.Array, form: str = "NFKC") -> pa.Array:
    """Cells in one Unicode form and without padding, and null where that leaves nothing."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.utf8_normalize(text, form)
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def booleans(text: pa.Array) -> pa.Array | None:
    """From tidy cells that all say yes or no, or else None."""
    words = pc.utf8_lower(text)
    yes, no = (pc.is_in(words, pa.array(x, words.type)) for x in ((*_YES, "1"), (*_NO, "0")))
    is_flag = pc.or_(yes, no)
    is_all = pc.sum(is_flag).as_py() == len(text) - text.null_count
    is_words = pc.any(pc.utf8_is_alpha(words)).as_py()
    return pc.if_else(is_flag, yes, None) if is_all and is_words else None


def with_whole_words(values: pa.Array) -> pa.Array:
    """Y, N, T and F spelled out, for a column that can only be true or false."""
    values = pc.replace_substring_regex(values, r"(?i)^\s*[yt]\s*$", "yes")
    return pc.replace_substring_regex(values, r"(?i)^\s*[nf]\s*$", "no")


def _bare(text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """Cells with a leading minus and no % or currency sign, and those signs if there are any."""
    if not pc.any(pc.match_substring_regex(text, r"[%(\x{2212}\x{2013}\p{Sc}]|\d-$")).as_py():
        return text, None
    symbols = pc.replace_substring_regex(text, r"[^%\p{Sc}]", "")
    text = pc.replace_substring_regex(text, r"[\x{2212}\x{2013}]", "-")
    text = pc.replace_substring_regex(text, r"^([-+(]?)\s*\p{Sc}\s*", r"\1")
    text = pc.replace_substring_regex(text, r"(\d)\s*[%\p{Sc}](\)?)$", r"\1\2")
    return pc.replace_substring_regex(text, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2"), symbols


def _scaled(name: str, parsed: pa.Array, symbols: pa.Array, text: pa.Array) -> pa.Array:
    """Percentages as fractions. A column must not mix units."""
    is_amount = to_mask(pc.not_equal(parsed.cast(pa.float64(), safe=False), 0))
    if is_amount.any():
        first = int(is_amount.argmax())
        refuse(
            is_amount & to_mask(pc.not_equal(symbols, symbols[first])),
            lambda row: (
                f"{name} is {text[row].as_py()!r}, and another cell is {text[first].as_py()!r}. "
                "Write the whole column in one unit."
            ),
        )
    if pc.any(is_percent := pc.equal(symbols, "%")).as_py():
        parsed = parsed.cast(pa.float64())
        return pc.if_else(is_percent, pc.divide(parsed, 100), parsed)
    return parsed


def _shows(text: pa.Array, mark: str) -> np.ndarray:
    """Which cells can be read only with `mark` as the decimal mark."""
    fits = f"{_DECIMAL.format(mark)}|{_GROUPED.format(mark, _OTHER[mark])}"
    return matches(text, fits) & ~matches(text, _AMBIGUOUS.format(".,") + "|^[^.,]*$")


def _cast(name: str, cells: pa.Array, text: pa.Array) -> pa.Array:
    def attempt(part: pa.Array) -> pa.Array | None:
        parsed = _attempt(part, pa.int64())
        return _attempt(part, pa.float64()) if parsed is None else parsed

    if (parsed := attempt(cells)) is not None:
        return parsed
    row = bisect.bisect(range(len(cells)), False, key=lambda i: attempt(cells[: i + 1]) is None)
    raise RowError(row, _not_a_number(name, text, row))


def _attempt(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with contextlib.suppress(pa.ArrowInvalid):
        text[:16].cast(kind)  # a cast that fails still reads every cell, and slowly
        return text.cast(kind)
    return None


def _not_a_number(name: str, text: pa.Array, row: int) -> str:
    cell = text[row].as_py()
    return f"{name} is empty." if cell is None else f"{name} is {reprlib.repr(cell)}, not a number."
