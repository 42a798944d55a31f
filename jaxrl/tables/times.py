"""Columns of dates and times, which are read only to put rows in order."""

from __future__ import annotations

import contextlib
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from jaxrl.tables import arrow, notation

_DATE_OR_TIME = (
    r"\d[-/.]\d+[-/.]\d|\d:\d\d|\d[- ]\pL{3,}\.?[- ,]+\d|\pL{3} \d+, ?\d{4}|^\d{4}-\d\d$"
)
_TIME_OF_DAY = r"(?i)^\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?$"
_MOST_FORMATS = 8  # in a column


def are_times(values: Any) -> bool:
    """Whether the column has a type for time, or its first cell that is not empty is one."""
    if not isinstance(values, pa.Array):
        return False
    if not arrow.is_text(values):
        return pa.types.is_temporal(values.type)
    first = notation.tidy(values[:100]).drop_null()[:1]
    return bool(arrow.matches(first, _DATE_OR_TIME).any() and np.isfinite(seconds(first)).any())


def have_dates(values: pa.Array) -> bool:
    """Times of day, unlike dates, start again at midnight."""
    if arrow.is_text(values):
        return not arrow.matches(notation.tidy(values[:100]), _TIME_OF_DAY).any()
    return not pa.types.is_time(values.type)


def seconds(values: pa.Array) -> np.ndarray:
    """[rows, 2]: each time if a date such as 01/02 has its day first, and if it has its month.

    A cell that is no time when it is read that way is NaN.
    """
    if arrow.is_text(values):
        values = notation.tidy(values)
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):
                return seconds(values.cast(kind))
        return np.column_stack([_from_text(values, day_first) for day_first in (True, False)])
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    scale = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[values.type.unit]
    return np.repeat(ticks.to_numpy(zero_copy_only=False)[:, None] / scale, 2, axis=1)


def _from_text(text: pa.Array, day_first: bool) -> np.ndarray:
    """A column may have several formats, as when a spreadsheet leaves out the time at midnight."""
    text = pc.replace_substring_regex(text, r"^(\d\d?:)", r"1970-01-01 \1")
    text = pc.replace_substring_regex(text, r"^(\d\d?[-/.]\d\d?[-/.])(\d\d)\b", r"\120\2")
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
    if half_day := re.search(r"(?i)( ?)[ap]m$", cell):  # pandas misses it in the afternoon
        form = _format(cell[: half_day.start()], day_first)
        return form and f"{form.replace('%H', '%I')}{half_day[1]}%p"
    with warnings.catch_warnings(action="ignore"):  # that the other order was taken
        form = guess_datetime_format(cell)
    if not form or form.startswith("%Y") or not ("%d" in form and "%m" in form):
        return form
    first, second = ("%d", "%m") if day_first else ("%m", "%d")
    return first + form[2:].replace(first, second, 1)
