"""The loops that solve a large positive definite system in place: see `symmetric`."""

import numpy as np

from jaxrl.fuse.graph import BOOL
from jaxrl.fuse.ir import Writer, splat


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
      factors: where to list each row's entries that are not zero in some lane.
      columns: where to put the starts of those lists, and then the entries' columns.
    """
    vector = w.vector_type(dtype)

    def at(base: str, index: str, kind: str = vector) -> str:
        return w.let(f"getelementptr {kind}, ptr {base}, i64 {index}")

    def load(base: str, index: str, kind: str = vector) -> str:
        return w.let(f"load {kind}, ptr {at(base, index, kind)}")

    def store(base: str, index: str, value: str, kind: str = vector) -> None:
        w.do(f"store {kind} {value}, ptr {at(base, index, kind)}")

    def times(x: str, y: str) -> str:
        return w.let(f"fmul contract {vector} {x}, {y}")

    def less(x: str, y: str, z: str) -> str:
        return w.let(f"fsub contract {vector} {x}, {times(y, z)}")

    def after(index: str) -> str:
        return w.let(f"add i64 {index}, 1")

    def row_at(i: str) -> str:
        return at(triangle, w.let(f"lshr i64 {w.let(f'mul i64 {i}, {after(i)}')}, 1"))

    def eliminate(turn: str, start: str) -> list[str]:
        k = w.let(f"sub i64 {n - 1}, {turn}")
        row = row_at(k)
        inverse = w.let(f"fdiv {vector} {splat(dtype.type(1))}, {load(row, k)}")
        value = times(load(system, k), inverse)
        store(system, k, value)

        def note(j: str, end: str) -> list[str]:
            store(factors, end, times(entry := load(row, j), inverse))
            store(listed, end, j, "i64")
            lanes = w.let(f"fcmp une {vector} {entry}, zeroinitializer")
            bits = w.let(f"bitcast {w.vector_type(BOOL)} {lanes} to i{w.width}")
            found = w.let(f"zext i1 {w.let(f'icmp ne i{w.width} {bits}, 0')} to i64")
            return [w.let(f"add i64 {end}, {found}")]

        def update_row(place: str) -> None:
            i = load(listed, place, "i64")
            entry, other = load(row, i), row_at(i)
            store(system, i, less(load(system, i), entry, value))

            def update(inner: str) -> None:
                j = load(listed, inner, "i64")
                store(other, j, less(load(other, j), entry, load(factors, inner)))

            w.loop(start, after(place), update)

        (end,) = w.loop("0", k, note, ("i64", start))
        w.loop(start, end, update_row)
        store(columns, after(k), start, "i64")
        store(columns, k, end, "i64")
        return [end]

    def substitute(k: str) -> None:
        def subtract(place: str, x: str) -> list[str]:
            return [less(x, load(factors, place), load(system, load(listed, place, "i64")))]

        start, end = load(columns, after(k), "i64"), load(columns, k, "i64")
        store(system, k, *w.loop(start, end, subtract, (vector, load(system, k))))

    triangle, listed = at(system, str(n)), at(columns, str(n + 1), "i64")
    w.loop("0", str(n), eliminate, ("i64", "0"))
    w.loop("0", str(n), substitute)
