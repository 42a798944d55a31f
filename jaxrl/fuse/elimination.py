"""The loops that solve a large positive definite system in place: see `symmetric`.

The matrix of a block of lanes is larger than the first cache. So a panel of rows is eliminated at
once, in a single pass over the rows above it.
"""

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from jaxrl.fuse.graph import BOOL
from jaxrl.fuse.ir import Writer, splat

PANEL = 4
"""Rows. A system's size is a multiple of it."""

_ROWS = range(PANEL)
_BELOW = sorted(itertools.combinations(_ROWS, 2), reverse=True, key=lambda pair: pair[1])
"""Each row of a panel with each below it, in the order in which those are eliminated."""


def entries(n: int) -> int:
    """How many vectors, and how many numbers of columns, `write` needs beside the system."""
    return n * (n + 1) // 2 + n + 1


def write(w: Writer, dtype: np.dtype, n: int, system: str, factors: str, columns: str) -> None:
    """Replaces the right side with the solution.

    Args:
      w: the function so far.
      dtype: of the system.
      n: its size.
      system: a pointer to the right side, and then the lower triangle by rows.
      factors: where to list each panel's columns that are not zero in some lane.
      columns: where to put the starts of those lists, and then the columns' numbers.
    """
    loops, panels = _Loops(w, dtype, n, system, factors, columns), str(n // PANEL)

    def from_the_last(turn: str, start: str) -> list[str]:
        return [loops.eliminate(w.let(f"sub i64 {n // PANEL - 1}, {turn}"), start)]

    w.loop("0", panels, from_the_last, ("i64", "0"))
    w.loop("0", panels, loops.substitute)


class _Loops:
    def __init__(
        self, w: Writer, dtype: np.dtype, n: int, system: str, factors: str, columns: str
    ) -> None:
        self.w, self.vector, self.one = w, w.vector_type(dtype), splat(dtype.type(1))
        self.right, self.triangle, self.factors = system, self._at(system, n), factors
        self.starts, self.listed = columns, self._at(columns, n + 1, "i64")

    def eliminate(self, panel: str, start: str) -> str:
        """Lists the panel's columns from `start` on, and returns the end of that list."""
        w, (first, own, rows) = self.w, self._panel(panel)
        block = {(k, j): self._load(rows[k], own[j]) for k in _ROWS for j in range(k + 1)}
        inverses, ratios = [""] * PANEL, {}
        for k in reversed(_ROWS):
            inverses[k] = w.let(f"fdiv {self.vector} {self.one}, {block[k, k]}")
            for i in range(k):
                ratios[k, i] = self._times(block[k, i], inverses[k])
                self._store(rows[k], own[i], ratios[k, i])
                for j in range(i + 1):
                    block[i, j] = self._less(block[i, j], [(block[k, i], ratios[k, j])])

        def reduced(column: list[str]) -> tuple[list[str], list[str]]:
            """A column once the panel is eliminated from itself, and that over the pivots."""
            for i, k in _BELOW:
                column[i] = self._less(column[i], [(ratios[k, i], column[k])])
            return column, list(map(self._times, column, inverses))

        _, values = reduced([self._load(self.right, i) for i in own])
        for k in _ROWS:
            self._store(self.right, own[k], values[k])

        def note(j: str, end: str) -> list[str]:
            column, scaled = reduced([self._load(row, j) for row in rows])
            for k in _ROWS:
                self._store(rows[k], j, column[k])
                self._store(self._factors(end), k, scaled[k])
            self._store(self.listed, end, j, "i64")
            return [w.let(f"add i64 {end}, {self._count_if_any(column)}")]

        def update_row(place: str) -> None:
            i = self._load(self.listed, place, "i64")
            column, row = [self._load(x, i) for x in rows], self._row(i)
            self._subtract(self.right, i, zip(column, values, strict=True))

            def update(inner: str) -> None:
                scaled = (self._load(self._factors(inner), k) for k in _ROWS)
                j = self._load(self.listed, inner, "i64")
                self._subtract(row, j, zip(column, scaled, strict=True))

            w.loop(start, self._plus(place, 1), update)

        (end,) = w.loop("0", first, note, ("i64", start))
        w.loop(start, end, update_row)
        self._store(self.starts, self._plus(panel, 1), start, "i64")
        self._store(self.starts, panel, end, "i64")
        return end

    def substitute(self, panel: str) -> None:
        def subtract(place: str, *xs: str) -> list[str]:
            known = self._load(self.right, self._load(self.listed, place, "i64"))
            return [
                self._less(xs[k], [(self._load(self._factors(place), k), known)]) for k in _ROWS
            ]

        _, own, rows = self._panel(panel)
        start, end = (self._load(self.starts, x, "i64") for x in (self._plus(panel, 1), panel))
        xs = self.w.loop(
            start, end, subtract, *((self.vector, self._load(self.right, i)) for i in own)
        )
        for k in _ROWS:
            xs[k] = self._less(xs[k], [(self._load(rows[k], own[j]), xs[j]) for j in range(k)])
            self._store(self.right, own[k], xs[k])

    def _panel(self, panel: str) -> tuple[str, list[str], list[str]]:
        """The number of its first row, those of all its rows, and their addresses."""
        first = self.w.let(f"mul i64 {panel}, {PANEL}")
        own = [self._plus(first, k) for k in _ROWS]
        return first, own, list(map(self._row, own))

    def _row(self, i: str) -> str:
        twice = self.w.let(f"mul i64 {i}, {self._plus(i, 1)}")
        return self._at(self.triangle, self.w.let(f"lshr i64 {twice}, 1"))

    def _factors(self, place: str) -> str:
        return self._at(self.factors, place, f"[{PANEL} x {self.vector}]")

    def _count_if_any(self, values: Iterable[str]) -> str:
        """1 if one of them is not zero in some lane, or else 0."""
        w, mask = self.w, self.w.vector_type(BOOL)
        each = [w.let(f"fcmp une {self.vector} {x}, zeroinitializer") for x in values]
        lanes = functools.reduce(lambda x, y: w.let(f"or {mask} {x}, {y}"), each)
        bits = w.let(f"bitcast {mask} {lanes} to i{w.width}")
        return w.let(f"zext i1 {w.let(f'icmp ne i{w.width} {bits}, 0')} to i64")

    def _subtract(self, base: str, index: str, products: Iterable[tuple[str, str]]) -> None:
        self._store(base, index, self._less(self._load(base, index), products))

    def _less(self, x: str, products: Iterable[tuple[str, str]]) -> str:
        for pair in products:
            x = self.w.let(f"fsub contract {self.vector} {x}, {self._times(*pair)}")
        return x

    def _times(self, x: str, y: str) -> str:
        return self.w.let(f"fmul contract {self.vector} {x}, {y}")

    def _plus(self, index: str, step: int) -> str:
        return self.w.let(f"add i64 {index}, {step}")

    def _at(self, base: str, index: str | int, kind: str = "") -> str:
        return self.w.let(f"getelementptr {kind or self.vector}, ptr {base}, i64 {index}")

    def _load(self, base: str, index: str | int, kind: str = "") -> str:
        return self.w.let(f"load {kind or self.vector}, ptr {self._at(base, index, kind)}")

    def _store(self, base: str, index: str | int, value: str, kind: str = "") -> None:
        self.w.do(f"store {kind or self.vector} {value}, ptr {self._at(base, index, kind)}")
