"""Puts a table's rows in the order of time, or refuses a table that leaves it in doubt."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.batch import continuity, episodes, runs, schema, time_names
from jaxrl.tables.errors import RowError, refuse

_EPOCH = 1e8  # no episode is this long, and every Unix time since 1973 is larger
_HOUR = 3600
_HALF_DAY = 12 * _HOUR
_SORT = (
    ", so the rows seem to run backwards. Sort them oldest first, add a column t or, if they are "
    "in order, pass columns={'t': None}."
)


class Clock(NamedTuple):
    """A column that may tell the time.

    Attributes:
      values: [rows, readings], as a date such as 01/02 can be read in several ways.
      has_dates: None for plain numbers, and False for times of day.
    """

    header: str
    values: np.ndarray
    has_dates: bool | None

    @property
    def is_absolute(self) -> bool:
        return bool(self.values.min() >= _EPOCH) if self.has_dates is None else self.has_dates


class Timing(NamedTuple):
    """What a table says about the order of its rows.

    Attributes:
      order: the table's rows by time, unless they were in order.
      clock: the time of each row, in that order, if it does not count steps.
      t: steps counted from that time, for a table whose episodes nothing else would mark.
      guessed: the header that was taken for `t` by its name alone, if it counts steps.
      is_odd: whether that header has capitals, unlike the others that have a meaning.
    """

    order: np.ndarray | None = None
    clock: np.ndarray | None = None
    t: np.ndarray | None = None
    guessed: str | None = None
    is_odd: bool = False


def are_unix_times(values: np.ndarray) -> bool:
    """Whether all could be seconds, or thousandths of them and so on, from 2001 to 2039."""
    scaled = values / 1000.0 ** np.floor(np.log10(np.maximum(values, 1)) / 3)
    return bool(((values >= 1e9) & (scaled < 2.2)).all())


def read(
    columns: Mapping[str, PyTree],
    t: Clock | None,
    others: Sequence[Clock],
    is_mapped: bool,
    is_whole: bool,
) -> Timing:
    """From the column `t` or, without one, the `others` and the episodes' ends.

    A table that `is_whole` is a log, unlike one in memory, which may be any slice of a batch.
    """
    size = (
        len(t.values)
        if t
        else max((len(x) for x in columns.values() if hasattr(x, "ndim")), default=0)
    )
    if not size:
        return Timing()
    if t and t.has_dates is None:
        refuse(~np.isfinite(t.values[:, 0]), lambda _: f"{t.header} is NaN, empty or infinite.")
        if not t.is_absolute and (t.values.dtype.kind != "f" or not (t.values % 1).any()):
            if "eps_id" not in columns:
                _check_counter(_Pairs(columns, size), t, is_mapped)
            return Timing(guessed=None if is_mapped or "eps_id" not in columns else t.header)
    pairs = _Pairs(columns, size)
    if t:
        return _by_clock(pairs, t, is_trusted=is_mapped or t.is_absolute)
    if not pairs.ends_come_last and (backwards := _backwards(pairs, others)):
        return _by_clock(pairs, backwards, is_trusted=True)
    if "t" not in columns and not is_mapped:
        direction = continuity.direction(columns, pairs.before, pairs.after)
        if direction < 0:
            raise RowError(int(pairs.after[0]), f"Its new_obs is the obs of the row before{_SORT}")
        if not direction:
            pairs.refuse_early_ends()
        is_rising = any((pairs.advances(x.values) > 0).all() for x in others)
        if is_whole and not is_rising and "new_obs" not in columns:
            pairs.refuse_shifted_ends()
    return Timing()


def check_steps(ids: np.ndarray, agents: np.ndarray, t: np.ndarray, timing: Timing) -> None:
    """A column may reorder rows on the strength of its name only if it counts from 0 or 1."""
    if timing.guessed is None:
        return
    if (runs.changes(ids, agents).sum() == len(np.unique(ids))) and _rises_in_runs(ids, t):
        return
    order = np.lexsort((agents, ids))
    first, steps = runs.changes(ids[order], agents[order]), t[order]
    falls = ~first & (steps <= np.roll(steps, 1))
    starts = np.minimum.reduceat(steps, np.flatnonzero(first))
    if falls.any() and (timing.is_odd or not _start_at_zero(starts)):
        raise _doubt(int(order[falls].min()), timing.guessed)


class _Pairs:
    """Each row that the table's order puts `after` another of its episode, and the one `before`."""

    def __init__(self, columns: Mapping[str, PyTree], size: int) -> None:
        self.is_named, ended = "eps_id" in columns, episodes.ended(columns, size)
        if self.is_named:
            keys = [episodes.as_int32(columns[x]) for x in schema.IDS if x in columns]
            self.rows = np.lexsort(keys).astype(np.int32)
            self.first = runs.changes(*(key[self.rows] for key in keys))
        else:
            self.rows, self.first = np.arange(size, dtype=np.int32), np.append(True, ended[:-1])
        self.before, self.after = self.rows[:-1][~self.first[1:]], self.rows[~self.first]
        self._ended = ended
        self.ends_come_last = bool(
            self.is_named and ended[self.after].any() and not ended[self.before].any()
        )

    def advances(self, values: np.ndarray) -> np.ndarray:
        return values[self.after] - values[self.before]

    def refuse_early_ends(self) -> None:
        last = np.roll(self.first, -1)
        starts, stops = self.rows[self.first & ~last], self.rows[last & ~self.first]
        is_backwards = self._ended[starts] & ~self._ended[stops]
        if is_backwards.sum() > self._ended[stops].sum():
            row = int(starts[is_backwards].min())
            raise RowError(row, f"It ends its episode and comes first in it{_SORT}")

    def refuse_shifted_ends(self) -> None:
        """Without ids, reversed ends leave a first episode of one step, and a last that is open."""
        is_shifted = self._ended[0] and not self._ended[-1] and len(self._ended) > 2
        is_only = not (self._ended[1:] & self._ended[:-1]).any()
        if is_shifted and is_only and not self.is_named:
            raise RowError(0, f"The first row ends an episode and the last does not{_SORT}")


def _by_clock(pairs: _Pairs, clock: Clock, is_trusted: bool) -> Timing:
    values = _reading(pairs, clock)
    advances = pairs.advances(values)
    starts = np.minimum.reduceat(values[pairs.rows], np.flatnonzero(pairs.first))
    if not pairs.is_named:
        _refuse_backwards(pairs, clock.header, np.sign(np.diff(values)))
        starts = values[(first := pairs.first | np.append(True, np.diff(values) < 0))]
    if clock.has_dates is False and pairs.is_named and (advances < 0).any():
        _refuse_midnight(pairs, clock.header, advances)
    if clock.has_dates and pairs.is_named:
        _refuse_clock_change(pairs, clock.header, values)
    if (advances <= 0).any() and not is_trusted and not _start_at_zero(starts):
        raise _doubt(int(pairs.after[advances <= 0].min()), clock.header)
    if not pairs.is_named:
        if (advances < 0).any() and clock.is_absolute and not pairs.first[1:].any():
            raise _out_of_order(int(pairs.after[advances < 0].min()), clock.header)
        return Timing(clock=values, t=runs.running_count(np.ones(len(values), int), first) - 1)
    if (advances > 0).all():
        return Timing(clock=values)
    episode = np.empty_like(pairs.rows)
    episode[pairs.rows] = np.cumsum(pairs.first)
    order, is_repeat = np.lexsort((values, episode)), np.empty(len(values), bool)
    is_repeat[order] = ~runs.changes(episode[order], values[order])
    refuse(is_repeat, lambda _: f"It repeats the eps_id and {clock.header} of an earlier row.")
    order = np.argsort(values, kind="stable") if clock.is_absolute else order
    return Timing(order, values[order])


def _reading(pairs: _Pairs, clock: Clock) -> np.ndarray:
    """Day, month or year first, whichever fits every row. If several do, it must not matter."""
    readings = [values for values in clock.values.T if np.isfinite(values).all()]
    if not readings:
        row = int(np.isnan(clock.values).argmax(axis=0).max())
        raise RowError(row, f"{clock.header} does not have its day and month where others do.")
    for rival in (x for x in readings[1:] if not np.array_equal(x, readings[0])):
        episode = np.cumsum(pairs.first)
        one, other = (np.lexsort((values[pairs.rows], episode)) for values in (readings[0], rival))
        if (one != other).any():
            raise RowError(
                int(pairs.rows[one[one != other][0]]),
                f"{clock.header} is ambiguous: the rows' order depends on whether the day or the "
                "month comes first, or the year. Write dates as 2024-03-01.",
            )
    return np.ascontiguousarray(readings[0])


def _backwards(pairs: _Pairs, clocks: Sequence[Clock]) -> Clock | None:
    """The clock by which a table without `t` is newest first. Other disorder raises."""
    falling = []
    for clock in clocks:
        readings = np.isfinite(clock.values).sum(axis=0)
        values = clock.values[:, readings == readings.max()]
        advances = pairs.advances(values)
        is_clock = clock.has_dates is not None or time_names.kind(clock.header)
        if not is_clock and (advances > 0).any():  # large numbers, which may be ids
            continue
        if ((advances > 0).any(axis=0) & ~(advances < 0).any(axis=0)).any() and pairs.is_named:
            return None
        if not pairs.is_named and len(pairs.after):
            is_count = clock.has_dates is None and not clock.is_absolute
            changes = np.diff(values[:, 0])
            is_loose = is_count and time_names.kind(clock.header) == "span"
            if not is_loose or (changes == -1).sum() > 2 * (changes == 1).sum():
                _refuse_backwards(pairs, clock.header, changes if is_count else np.sign(changes))
        elif (advances < 0).any(axis=0).all():
            falling.append((clock, advances))
    for clock, advances in falling:
        kind = time_names.kind(clock.header)
        is_reversed = (advances < 0).all(axis=0).any()
        if is_reversed and ((kind == "time" and clock.is_absolute) or kind == "count"):
            return clock
        if clock.has_dates or clock.is_absolute or kind == "count" or not (advances > 0).any():
            raise _out_of_order(int(pairs.after[advances[:, 0] < 0].min()), clock.header)
    return None


def _check_counter(pairs: _Pairs, t: Clock, is_mapped: bool) -> None:
    """Without ids, an episode starts wherever `t` falls, so it had better count steps."""
    steps = t.values[:, 0].astype(int)
    _refuse_backwards(pairs, t.header, np.diff(steps))
    restarts = pairs.after[pairs.advances(steps) <= 0]
    if len(restarts) and not is_mapped and not _start_at_zero(steps[restarts]):
        raise _doubt(int(restarts[0]), t.header)


def _refuse_backwards(pairs: _Pairs, header: str, changes: np.ndarray) -> None:
    if len(pairs.after) and (changes == -1).sum() > (changes == 1).sum():
        raise RowError(
            int((changes == -1).argmax()) + 1,
            f"The rows run backwards by the column {header!r}, and there is no eps_id to sort them "
            "within. Sort them oldest first or, if that column does not tell the time, pass "
            "columns={'t': None}.",
        )


def _refuse_midnight(pairs: _Pairs, header: str, advances: np.ndarray) -> None:
    if (is_leap := np.abs(advances) > _HALF_DAY).any():
        raise RowError(
            int(pairs.after[is_leap].min()),
            f"{header} has no dates and may pass midnight here, so it cannot order the rows. Add "
            "the dates or, if the rows are in order already, pass columns={'t': None}.",
        )


def _refuse_clock_change(pairs: _Pairs, header: str, values: np.ndarray) -> None:
    """Where summer time ends, early on a Sunday, local times in order fall by up to an hour."""
    advances = pairs.advances(values)
    advances *= 1 if (advances > 0).sum() >= (advances < 0).sum() else -1  # newest first
    falls = advances < 0
    hour_of_week = (values[pairs.after[falls]] / _HOUR - 3 * 24) % (7 * 24)  # from 4 January 1970
    if falls.any() and (advances[falls] > -_HOUR).all() and (hour_of_week < 4).all():
        raise RowError(
            int(pairs.after[falls].min()),
            f"{header} steps back here as if summer time ended, so it cannot order the rows. Give "
            "its offset from UTC or, if the rows are in order already, pass columns={'t': None}.",
        )


def _rises_in_runs(ids: np.ndarray, t: np.ndarray) -> bool:
    return bool(((t[1:] > t[:-1]) | (ids[1:] != ids[:-1])).all())


def _start_at_zero(starts: np.ndarray) -> bool:
    """Whether most episodes start at 0, or most at 1."""
    return 2 * max(int((starts == start).sum()) for start in (0, 1)) > len(starts)


def _doubt(row: int, header: str) -> RowError:
    return RowError(
        row,
        f"The column {header!r} does not rise here, so it may not be the step. {_remedy(header)}",
    )


def _out_of_order(row: int, header: str) -> RowError:
    return RowError(
        row,
        f"The rows run backwards here by the column {header!r}. {_remedy(header)} Sorting by it "
        "takes an eps_id.",
    )


def _remedy(header: str) -> str:
    return (
        f"If it orders the rows, pass columns={{'t': {header!r}}}, and if they are in order "
        "already, columns={'t': None}."
    )
