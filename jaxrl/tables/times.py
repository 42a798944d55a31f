"""Columns of dates and times, which are read only to put rows in order."""

import contextlib
import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from jaxrl._core.types import Cells
from jaxrl.tables import arrow, notation

_DATE_OR_TIME = (
    r"\d[-/.]\d+[-/.]\d|\d:\d\d|\d[- ]\pL{3,}\.?[- ,]+\d|\pL{3} \d+[, ]+\d{4}|^\d{4}-\d\d$"
)
_TIME_OF_DAY = r"(?i)^\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?$"
_MOST_FORMATS = 8  # in a column
_SHORT_DATE = r"^(\d\d)-(\d\d)-(\d\d)\b"
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_SHORT_MONTH = rf"(?i)^({_MONTH})-(\d\d)$"  # Apr-24, of a year or a day
_ZONES = {
    "UTC|GMT|WET": "+0000", "CET|WEST|BST": "+0100", "CEST|EET": "+0200", "EEST|MSK": "+0300",
    "IST": "+0530", "SGT|HKT": "+0800", "JST|KST": "+0900", "AEST": "+1000", "AEDT": "+1100",
    "EDT": "-0400", "EST|CDT": "-0500", "CST|MDT": "-0600", "MST|PDT": "-0700", "PST": "-0800",
}  # fmt: skip
_RESPELLINGS = {
    r"^(\d{4})(\d\d)(\d\d)[T_](\d\d)(\d\d)(\d\d)": r"\1-\2-\3T\4:\5:\6",
    r"^(\d{4}) ?[年년] ?(\d+) ?[月월] ?(\d+) ?[日일]": r"\1-\2-\3",
    r"(:\d\d),(\d)": r"\1.\2",
    r"(\d)(?:st|nd|rd|th)\b": r"\1",
    rf"(?i)^((?:{_MONTH})[a-z]*)[- ](\d{{4}})$": r"1 \1 \2",
    r"^(\d\d?)/(\d{4})$": r"\2-\1-01",
    r"^Q([1-4])[- /](\d{4})$": r"\2Q\1",
    r"^(\d{4})[- ]?Q([1-4])$": r"\1-0\2-01",  # only the order counts
    **{rf"(:\d\d(?:\.\d+)?) (?:{names})$": rf"\1{offset}" for names, offset in _ZONES.items()},
}
_WEEK, _DURATION = r"^\d{4}-?W\d\d$", r"^\d+ days?,? \d\d?:\d\d:\d\d"

READINGS = 3
"""A date such as 01-02-03 may start with its day, its month or its year."""


def are_times(values: Cells) -> bool:
    """Whether the column has a type for time, or its first cell that is not empty is one."""
    if not isinstance(values, pa.Array):
        return False
    if not arrow.is_text(values):
        return pa.types.is_temporal(values.type)
    first = _respelled(notation.tidy(values[:100]).drop_null()[:1])
    is_like = arrow.matches(first, f"{_DATE_OR_TIME}|{_WEEK}|{_SHORT_MONTH}").any()
    return bool(is_like and np.isfinite(seconds(first)).any())


def have_dates(values: pa.Array) -> bool:
    """Times of day, unlike dates, start again at midnight."""
    if arrow.is_text(values):
        return not arrow.matches(notation.tidy(values[:100]), _TIME_OF_DAY).any()
    return not pa.types.is_time(values.type)


def seconds(values: pa.Array) -> np.ndarray:
    """[rows, READINGS]: each time if its date has the day, the month or the year first.

    A cell that is no time when it is read that way is NaN.
    """
    if arrow.is_text(values):
        values = notation.tidy(values)
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):
                return seconds(values.cast(kind))
        values = _respelled(values)
        by_day, by_month = (_from_text(values, day_first) for day_first in (True, False))
        by_year = by_day
        if arrow.matches(values, _SHORT_DATE).any():
            by_year = _from_text(_with_century(values, "", r"\d\d-\d\d-\d\d\b"), False)
        return np.column_stack([by_day, by_month, by_year])
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    scale = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[values.type.unit]
    return np.repeat(ticks.to_numpy(zero_copy_only=False)[:, None] / scale, READINGS, axis=1)


def _respelled(text: pa.Array) -> pa.Array:
    """In forms whose format pandas can guess."""
    for pattern, replacement in _RESPELLINGS.items():
        if arrow.matches(text, pattern).any():
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _with_century(text: pa.Array, before: str, ahead: str) -> pa.Array:
    """Years of two digits, which lie between the two patterns, as from 1970 to 2069."""
    is_short = arrow.matches(text, f"^{before}{ahead}")
    full = pc.replace_substring_regex(text, rf"^({before})([7-9]\d)\b", r"\119\2")
    full = pc.replace_substring_regex(full, rf"^({before})(\d\d)\b", r"\120\2")
    return pc.if_else(is_short, full, text)


def _from_text(text: pa.Array, day_first: bool) -> np.ndarray:
    """A column may have several formats, as when a spreadsheet leaves out the time at midnight."""
    if arrow.matches(text[:100], _DURATION).any():
        return pd.to_timedelta(text.to_pandas(), errors="coerce").dt.total_seconds().to_numpy()
    text = pc.replace_substring_regex(text, _SHORT_MONTH, r"1-\1-\2" if day_first else r"\2-\1-00")
    text = pc.replace_substring_regex(text, r"^(\d\d?:)", r"1970-01-01 \1")
    text = _with_century(text, r"\d\d?[-/.](?:\d\d?|\pL{3})[-/.]", r"\d\d\b")
    text = pc.replace_substring_regex(text, r"^(\d{4})-?W(\d\d)$", r"\1-W\2-1")
    cells, result = text.to_pandas(), np.full(len(text), np.nan)
    is_left = cells.notna().to_numpy(copy=True)
    for _ in range(_MOST_FORMATS):
        if not is_left.any():
            break
        if form := _format(cells.iloc[row := int(is_left.argmax())], day_first):
            times = pd.to_datetime(cells[is_left], format=form, utc=True, errors="coerce")
            result[is_left] = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        is_left &= np.isnan(result)
        is_left[row] = False
    return result


def _format(cell: str, day_first: bool) -> str | None:
    if re.fullmatch(r"\d{4}-W\d\d-\d", cell):
        return "%G-W%V-%u"
    if half_day := re.search(r"(?i)( ?)[ap]m$", cell):  # pandas misses it in the afternoon
        form = _format(cell[: half_day.start()], day_first)
        return form and f"{form.replace('%H', '%I')}{half_day[1]}%p"
    with warnings.catch_warnings(action="ignore"):  # that the other order was taken
        form = guess_datetime_format(cell)
    if not form or form.startswith("%Y") or not ("%d" in form and "%m" in form):
        return form
    first, second = ("%d", "%m") if day_first else ("%m", "%d")
    return first + form[2:].replace(first, second, 1)
