"""What every reader produces: rows as NumPy columns, which remember where they came from."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.batch import cells, headers, schema, tables

LONGEST_LINE = 2**28
"""Bytes, in JSON. A line of CSV has a sixteenth of that."""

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
    """

    columns: dict[str, Any]
    where: str
    locate: Locate
    env_steps: int
    policy: str | None = None
    is_own: bool = False

    @property
    def size(self) -> int:
        return len(self.columns["rewards"])


class Source:
    """One file that is being read, with the user's options and what is left of its allowance."""

    def __init__(self, mapping: headers.ColumnMap, max_bytes: int) -> None:
        self.bytes_left = self._max_bytes = max_bytes
        self._mapping = mapping
        self.left_out: set[str] = set()
        self._plan = functools.cache(lambda names: _with_agents(headers.plan(names, mapping)))

    def spend(self, size: int) -> None:
        """Call this before decompressing `size` bytes."""
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise ValueError(
                f"It would decompress to more than {self._max_bytes:,} bytes. If you trust the "
                "file, raise max_bytes."
            )

    def chunk(self, raw: Mapping[str, Any], where: str, locate: Locate | None = None) -> Chunk:
        """From a table's columns of lists, Arrow arrays or NumPy arrays, by their headers."""
        locate = locate or numbered(f"{where}, row")
        with located(where, locate):
            plan = self._plan(tuple(raw))
            if missing := [name for name in schema.REQUIRED if name not in plan]:
                raise ValueError(
                    f"It has no column {' or '.join(missing)}, only {list(raw)[:20]}. For other "
                    f"names, pass columns={{{missing[0]!r}: ...}}."
                )
            columns, left_out = tables.gather(raw, plan)
            self.left_out.update(left_out, _drop_misfits(columns))
        return Chunk(columns, where, locate, len(columns["rewards"]))

    def own_chunk(
        self, raw: Mapping[str, Any], where: str, policy: str | None, env_steps: int
    ) -> Chunk:
        """From what `write_batch` wrote, unless the user has mapped columns or removed some."""
        if self._mapping or not raw.keys() >= set(schema.REQUIRED):
            return dataclasses.replace(self.chunk(raw, where), policy=policy, env_steps=env_steps)
        with located(where):
            columns = {name: cells.numbers(name, values) for name, values in raw.items()}
        return Chunk(columns, where, numbered(f"{where}, row"), env_steps, policy, is_own=True)


@contextlib.contextmanager
def located(where: str, locate: Locate | None = None) -> Iterator[None]:
    """Starts the message of a `ValueError` with its place."""
    try:
        yield
    except LogError:
        raise
    except schema.RowError as error:
        place = locate(error.row) if locate else f"{where}, row {error.row + 1}"
        raise LogError(f"{place}: {error.cause}") from None
    except ValueError as error:
        raise LogError(f"{where}: {error}") from error


def numbered(prefix: str, first: int = 1) -> Locate:
    return lambda row: f"{prefix} {row + first}"


def end_to_end(chunks: Sequence[Chunk]) -> Locate:
    """Names the places of the rows of several chunks, counted through all of them."""
    starts, locates = np.cumsum([0, *(x.size for x in chunks)]), [x.locate for x in chunks]

    def locate(row: int) -> str:
        number = int(np.searchsorted(starts, row, side="right")) - 1
        return locates[number](row - int(starts[number]))

    return locate


def _with_agents(plan: headers.Plan) -> headers.Plan:
    for name in [name for name in plan if name.lower() == "agent_id"]:
        plan.setdefault("agent_index", plan.pop(name))
    return plan


def _drop_misfits(columns: dict[str, Any]) -> list[str]:
    """Removes the unknown columns that have another length, and gives scalars one axis."""
    for name in {*schema.SCALARS, "agent_index"} & columns.keys():
        if isinstance(values := columns[name], dict) or values.size != len(values):
            raise ValueError(f"{name} needs one number a row.")
        columns[name] = values.ravel()
    size, misfits = len(columns["rewards"]), []
    for name, column in list(columns.items()):
        lengths = {len(leaf) for leaf in jax.tree.leaves(column)} or {0}
        if lengths != {size} and name in schema.KNOWN:
            raise ValueError(f"{name} has {min(lengths - {size})} rows, and rewards has {size}.")
        if lengths != {size}:
            misfits.append(name)
            del columns[name]
    return misfits
