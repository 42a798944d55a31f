"""What every reader produces: rows as NumPy columns, which remember where they came from."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from jaxrl._core.types import Cells, PyTree
from jaxrl.batch import episodes, gathering, labels, plans, schema, steps
from jaxrl.batch.chronology import Timing
from jaxrl.tables import cells, headers
from jaxrl.tables.blocks import Block
from jaxrl.tables.errors import PlacedError, RowError

LONGEST_LINE = 2**28
"""Bytes, in JSON."""

Locate = Callable[[int], str]
"""Names the place of a row, such as "logs.csv, line 12"."""


class LogError(ValueError):
    """A fault whose message already says where it is."""


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Rows of one policy, which is None in a single-agent log.

    Attributes:
      where: the file, and any place in it that holds all these rows.
      env_steps: what the chunk adds to a multi-agent batch's count.
      is_own: whether it is from `write_batch`'s Parquet, which needs no interpreting.
      labels: as `SampleBatch.labels`.
      timing: what a table said about the order of these rows.
    """

    columns: dict[str, PyTree]
    where: str
    locate: Locate
    env_steps: int
    policy: str | None = None
    is_own: bool = False
    labels: labels.Labels = dataclasses.field(default_factory=dict)
    timing: Timing = dataclasses.field(default_factory=Timing)

    @property
    def size(self) -> int:
        return len(self.columns["rewards"])


class RawTable(NamedTuple):
    """Some of a table's rows: its columns by header, their places, and their block if any."""

    raw: Mapping[str, Cells]
    locate: Locate
    block: Block | None = None


class Source:
    """One file that is being read, with the user's options and what is left of its allowance."""

    def __init__(
        self, mapping: plans.ColumnMap, labels: gathering.GivenLabels, max_bytes: int
    ) -> None:
        self.bytes_left = self._max_bytes = max_bytes
        self.mapping, self._labels = mapping, labels
        self.left_out: set[str] = set()
        self._known: dict[tuple[str, ...], frozenset[str]] = {}
        self._plans: dict[tuple[str, ...], plans.Plan] = {}

    def spend(self, size: int) -> None:
        """Call this before decompressing `size` bytes."""
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise ValueError(
                f"It would decompress to more than {self._max_bytes:,} bytes. If you trust the "
                "file, raise max_bytes."
            )

    def chunk(self, raw: Mapping[str, Cells], where: str, locate: Locate | None = None) -> Chunk:
        """From a batch's columns of lists, Arrow arrays or NumPy arrays, by their headers."""
        locate = locate or numbered(f"{where}, row")
        with located(where, locate):
            gatherer = gathering.Gatherer(self._plan(tuple(raw)), self._labels)
            columns, words, _ = gatherer.gather(raw)
            steps.shape_scalars(columns)
            self.left_out.update(gatherer.left_out, _drop_misfits(columns))
        return Chunk(columns, where, locate, len(columns["rewards"]), labels=words)

    def table(self, parts: Iterable[RawTable], where: str) -> Iterator[Chunk]:
        """One chunk, in order of time, from a table with a row for each step, if it has any."""
        reader, locates, sizes = None, [], []
        for raw, locate, block in parts:
            with located(where, locate):
                reader = reader or steps.Reader(self._plan(tuple(raw)), self.mapping, self._labels)
                reader.add(raw, block or _as_block(raw, locate, where))
            locates.append(locate)
            sizes.append(max(map(len, raw.values())))
        if reader is None:
            return
        with located(where, in_file := _in_turn(locates, sizes)):
            table = reader.finish()
        self.left_out |= table.left_out
        order = table.timing.order
        locate = in_file if order is None else lambda row: in_file(int(order[row]))
        yield Chunk(
            table.columns, where, locate, sum(sizes), None, False, table.labels, table.timing
        )

    def own_chunk(
        self,
        raw: Mapping[str, Cells],
        where: str,
        policy: str | None,
        env_steps: int,
        words: Mapping[str, Sequence[str]],
    ) -> Chunk:
        """From what `write_batch` wrote, unless the user has mapped columns or removed some."""
        if self.mapping or not raw.keys() >= set(schema.REQUIRED):
            chunk = dataclasses.replace(self.chunk(raw, where), policy=policy, env_steps=env_steps)
        else:
            with located(where):
                columns = {name: cells.numbers(name, values) for name, values in raw.items()}
            chunk = Chunk(columns, where, numbered(f"{where}, row"), env_steps, policy, is_own=True)
        kept = {x: own for x, own in words.items() if labels.column_of(x) not in self.mapping}
        with located(where):
            stored = labels.check(kept, chunk.columns)
            wanted = labels.reordered(stored, self._labels)
            columns = labels.renumber(chunk.columns, stored, wanted)
        return dataclasses.replace(chunk, columns=columns, labels=wanted)

    def known_headers(self, names: tuple[str, ...], where: str) -> frozenset[str]:
        """Those of a row's keys that make a column with a meaning."""
        if names not in self._known:
            with located(where):
                plan = self._plan(names)
            known = {name: plan[name] for name in schema.KNOWN if name in plan}
            self._known[names] = frozenset(plans.used(known))
        return self._known[names]

    def _plan(self, names: tuple[str, ...]) -> plans.Plan:
        if names not in self._plans:
            plan = _with_agents(plans.plan(names, self.mapping))
            if missing := [name for name in schema.REQUIRED if name not in plan]:
                raise episodes.MissingColumn(
                    missing[-1],
                    f"It has no column {' or '.join(missing)}, only {list(names)[:20]}. For other "
                    f"names, pass columns={{{missing[0]!r}: ...}}.",
                )
            self._plans[names] = plan
        return self._plans[names]


@contextlib.contextmanager
def located(where: str, locate: Locate | None = None) -> Iterator[None]:
    """Starts the message of a `ValueError` with its place."""
    try:
        yield
    except LogError:
        raise
    except PlacedError as error:
        raise LogError(f"{where}, {error}") from None
    except RowError as error:
        place = locate(error.row) if locate else f"{where}, row {error.row + 1}"
        raise LogError(f"{place}: {error.cause}") from None
    except ValueError as error:
        raise LogError(f"{where}: {error}") from error


def numbered(prefix: str, first: int = 1) -> Locate:
    return lambda row: f"{prefix} {row + first}"


def end_to_end(chunks: Sequence[Chunk]) -> Locate:
    """Names the places of the rows of several chunks, counted through all of them."""
    return _in_turn([chunk.locate for chunk in chunks], [chunk.size for chunk in chunks])


def _as_block(raw: Mapping[str, Cells], locate: Locate, where: str) -> Block:
    """The columns of text, where the label of a row of totals would be, and blanks for the rest."""
    blank = pa.nulls(max(map(len, raw.values())))
    table = pa.table({name: x if isinstance(x, pa.Array) else blank for name, x in raw.items()})
    return Block(table, lambda row: locate(row).removeprefix(f"{where}, "))


def _in_turn(locates: Sequence[Locate], sizes: Sequence[int]) -> Locate:
    starts = np.cumsum([0, *sizes])

    def locate(row: int) -> str:
        number = int(np.searchsorted(starts, row, side="right")) - 1
        return locates[number](row - int(starts[number]))

    return locate


def _with_agents(plan: plans.Plan) -> plans.Plan:
    for name in [name for name in plan if headers.plain(name) == "agentid"]:
        plan.setdefault("agent_index", plan.pop(name))
    return plan


def _drop_misfits(columns: dict[str, PyTree]) -> list[str]:
    """Removes the unknown columns that have another length, and returns their names."""
    size, misfits = len(columns["rewards"]), []
    for name, column in list(columns.items()):
        lengths = {len(leaf) for leaf in jax.tree.leaves(column)} or {0}
        if lengths != {size} and name in schema.KNOWN:
            raise ValueError(f"{name} has {min(lengths - {size})} rows, and rewards has {size}.")
        if lengths != {size}:
            misfits.append(name)
            del columns[name]
    return misfits
