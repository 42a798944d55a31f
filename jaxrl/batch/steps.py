"""Reads a table that has a row for each step, a block at a time."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping

import jax
import numpy as np
import pyarrow as pa

from jaxrl._core.types import Cells, Json, PyTree
from jaxrl.batch import chronology, gathering, labels, plans, schema, time_names
from jaxrl.batch.chronology import Clock
from jaxrl.tables import cells, times, totals
from jaxrl.tables.blocks import Block
from jaxrl.tables.errors import RowError, refuse
from jaxrl.tables.growing import GrowingArray
from jaxrl.tables.headers import Found

_EXACT = ("action_prob", "action_logp", "t")  # are checked or converted before they are rounded


@dataclasses.dataclass(frozen=True)
class Steps:
    """A table's rows as NumPy columns, with ids as they were logged.

    Attributes:
      labels: as `SampleBatch.labels`.
      left_out: the unknown columns that hold no numbers.
      timing: what the table says about the order of its rows, which `columns` are now in.
    """

    columns: dict[str, PyTree]
    labels: dict[str, tuple[str, ...]]
    left_out: set[str]
    timing: chronology.Timing


class Reader:
    """`add` each block, and then `finish`. A `RowError` counts the block's rows, or all of them."""

    def __init__(self, plan: plans.Plan, mapping: plans.ColumnMap, given: gathering.GivenLabels):
        self._gatherer = gathering.Gatherer(dict(plan), given)
        self._plan, self._is_t_mapped = plan, "t" in mapping
        self._unmapped = [name for name in schema.KNOWN if name not in mapping]
        self._totals = totals.Watch(next(plans.used(plan.get("eps_id")), None))
        self._columns: dict[str, PyTree] = {}  # trees of growing arrays
        self._labels: labels.Labels | None = None  # in order of appearance
        self._spellings: list[labels.Labels] = []  # of each block
        self._times: dict[str, GrowingArray] = {}
        self._have_dates: dict[str, bool] = {}
        self._t = plan["t"].headers[0] if _is_one_column(plan.get("t")) else None

    def add(self, raw: Mapping[str, Cells], block: Block | None = None) -> None:
        """From columns by header. With their `block`, a row of totals is noticed."""
        if self._labels is None:
            self._find_times(raw)
        try:
            columns, own, numbers = self._gatherer.gather(raw, block.notation if block else None)
            self._read_times(raw, numbers)
        except RowError as error:
            if block:
                totals.explain(block, error.row)
            raise
        if block:
            self._totals.see(block, {name: x for name, x in numbers.items() if name != self._t})
        seen = self._labels or {}
        self._labels = {x: tuple(dict.fromkeys((*seen.get(x, ()), *own[x]))) for x in own}
        self._spellings.append(own)
        for name, column in labels.renumber(columns, own, self._labels).items():
            self._extend(name, column)

    def finish(self, is_whole: bool = True) -> Steps:
        """Without `is_whole`, the table may start and stop within episodes."""
        self._totals.finish()
        left_out, united = self._gatherer.left_out, labels.unite(self._spellings)
        kept = {name: x for name, x in self._columns.items() if name not in left_out}
        columns = labels.renumber(jax.tree.map(lambda x: x.array, kept), self._labels or {}, united)
        kept.clear()
        self._columns.clear()
        shape_scalars(columns)
        timing = chronology.read(columns, *self._clocks(columns), self._is_t_mapped, is_whole)
        known = plans.used({name: self._plan.get(name) for name in self._unmapped})
        timing = timing._replace(is_odd=[x for x in known if x != x.lower()] == [self._t])
        if timing.clock is not None:
            columns.pop("t", None)
        if (order := timing.order) is not None:
            for name, column in columns.items():
                columns[name] = jax.tree.map(lambda x: x[order], column)
        if timing.t is not None:
            columns["t"] = timing.t
        return Steps(columns, united, left_out, timing)

    def _extend(self, name: str, column: PyTree) -> None:
        column = jax.tree.map(functools.partial(_narrowed, name in _EXACT), column)
        if name not in self._columns:
            self._columns[name] = jax.tree.map(GrowingArray, column)
            return
        try:
            jax.tree.map(GrowingArray.extend, self._columns[name], column)
        except ValueError:
            if name in schema.KNOWN:
                raise RowError(0, f"{name} has another shape than in the rows before.") from None
            self._gatherer.left_out.add(name)

    def _find_times(self, raw: Mapping[str, Cells]) -> None:
        """The column `t` or, if nothing is said of one, any that has no other meaning."""
        unknown = (x for name, x in self._plan.items() if name not in schema.KNOWN)
        others = [x.headers[0] for x in unknown if _is_one_column(x) and not self._is_t_mapped]
        for header in [self._t] if self._t else others:
            if times.are_times(raw[header]):
                self._times[header] = GrowingArray(np.zeros((0, times.READINGS)))
                self._have_dates[header] = times.have_dates(raw[header])
        if self._t in self._times:
            del self._gatherer.plan["t"]
        elif not self._t:  # seconds since 1970 fit neither float32 nor, in milliseconds, int32
            for header in others:
                if time_names.kind(header) or _starts_with_unix_times(raw[header]):
                    self._times.setdefault(header, GrowingArray(np.zeros((0, 1))))

    def _read_times(self, raw: Mapping[str, Cells], numbers: Mapping[str, PyTree]) -> None:
        for header, grown in self._times.items():
            if header not in self._have_dates:
                values = _column(numbers, header, raw)
            elif isinstance(raw[header], list):  # of JSON's mixed or missing cells
                values = times.seconds(
                    pa.array([None if x is None else str(x) for x in raw[header]], pa.string())
                )
            else:
                values = times.seconds(raw[header])
            if header == self._t:
                _check_times(header, raw[header], values)
            grown.extend(values)

    def _clocks(self, columns: Mapping[str, PyTree]) -> tuple[Clock | None, list[Clock]]:
        """The column `t`, and the others that may tell the time."""
        clocks = {
            header: Clock(header, grown.array, self._have_dates.get(header))
            for header, grown in self._times.items()
        }
        if self._t:
            return clocks.get(self._t) or Clock(self._t, columns["t"][:, None], None), []
        return None, [] if "t" in columns else list(clocks.values())


def shape_scalars(columns: dict[str, PyTree]) -> None:
    """Gives the columns that have one number a row one axis."""
    for name in {*schema.SCALARS, "agent_index"} & columns.keys():
        if isinstance(values := columns[name], dict) or values.size != len(values):
            raise ValueError(f"{name} needs one number a row.")
        columns[name] = values.ravel()


def _is_one_column(source: Json) -> bool:
    return isinstance(source, Found) and source.shape is None


def _starts_with_unix_times(values: Cells) -> bool:
    with contextlib.suppress(ValueError):
        if isinstance(first := cells.numbers("", values[:16]), np.ndarray) and first.ndim == 1:
            return chronology.are_unix_times(first.astype(float))
    return False


def _column(numbers: Mapping[str, PyTree], header: str, raw: Mapping[str, Cells]) -> np.ndarray:
    """[rows, 1], which is NaN if the column is not one number a row."""
    values = numbers.get(header)
    is_flat = isinstance(values, np.ndarray) and values.ndim == 1
    return np.asarray(values if is_flat else np.full(len(raw[header]), np.nan), float)[:, None]


def _check_times(header: str, values: Cells, seconds: np.ndarray) -> None:
    is_faulty = np.isnan(seconds).all(axis=1)
    refuse(is_faulty, lambda row: f"{header} is {str(values[row])!r}, not a time.")


def _narrowed(is_exact: bool, array: np.ndarray) -> np.ndarray:
    """In the type that JAX will give it, unless that would hide a fault."""
    if array.dtype == object or (is_exact and array.dtype.kind == "f"):
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    is_kept = np.isfinite(narrow) if array.dtype.kind == "f" else narrow == array
    return narrow if is_kept.all() else array
