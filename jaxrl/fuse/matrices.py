"""Writes LLVM IR for small float32 matrices in memory. LLVM cuts wide vectors into registers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.fuse.ir import Writer, splat


class Matrix(NamedTuple):
    """Its start, its shape, and the floats from one row, and from one column, to the next."""

    address: str
    shape: tuple[int, int]
    strides: tuple[int, int]

    @classmethod
    def dense(cls, address: str, rows: int, columns: int) -> Matrix:
        return cls(address, (rows, columns), (columns, 1))

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.address, self.shape[::-1], self.strides[::-1])

    def at(self, w: Writer, row: str | int, column: str | int = 0) -> str:
        address = self.address
        for stride, index in zip(self.strides, (row, column), strict=True):
            address = w.let(f"getelementptr [{stride} x float], ptr {address}, i64 {index}")
        return address


class Vectors(NamedTuple):
    """Arithmetic on vectors of `size` floats. A Python number stands for a vector of it."""

    w: Writer
    size: int

    @property
    def type(self) -> str:
        return f"<{self.size} x float>"

    def __call__(self, op: str, a: str | float, b: str | float) -> str:
        """An instruction of two operands, such as "fmul" or "fcmp olt"."""
        return self.w.let(f"{op} {self.type} {_operand(a)}, {_operand(b)}")

    def multiply_add(self, a: str | float, b: str | float, c: str | float) -> str:
        name = f"llvm.fmuladd.v{self.size}f32"
        return self.w.call(self.type, name, self.type, *map(_operand, (a, b, c)))

    def where(self, condition: str, yes: str | float, no: str | float) -> str:
        choices = ", ".join(f"{self.type} {_operand(x)}" for x in (yes, no))
        return self.w.let(f"select <{self.size} x i1> {condition}, {choices}")

    def load(self, address: str) -> str:
        return self.w.let(f"load {self.type}, ptr {address}, align 4")

    def store(self, address: str, value: str) -> None:
        self.w.do(f"store {self.type} {value}, ptr {address}, align 4")

    def spread(self, value: str) -> str:
        """From a vector of one float."""
        return self.w.shuffle("<1 x float>", value, "poison", [0] * self.size)

    def mean(self, value: str) -> str:
        """A vector of one float."""
        name = f"@llvm.vector.reduce.fadd.v{self.size}f32"
        self.w.declarations[f"declare float {name}(float, {self.type})"] = None
        total = self.w.let(f"call reassoc float {name}(float -0.0, {self.type} {value})")
        total = self.w.let(f"bitcast float {total} to <1 x float>")
        return Vectors(self.w, 1)("fmul", total, 1 / self.size)


def multiply(w: Writer, a: Matrix, b: Matrix, result: Matrix, bias: Matrix | None = None) -> None:
    """Writes `result = a @ b + bias`, in tiles that stay in registers. Only `a` may be strided."""
    (rows, depth), columns = a.shape, b.shape[1]

    def tile(v: Vectors, column: int, height: int, number: str, offset: int = 0) -> None:
        first = w.let(f"add i64 {w.let(f'mul i64 {number}, {height}')}, {offset}")
        left, out = (x._replace(address=x.at(w, first)) for x in (a, result))

        def accumulate(k: str, *sums: str) -> list[str]:
            right, one = v.load(b.at(w, k, column)), Vectors(w, 1)
            factors = (v.spread(one.load(left.at(w, i, k))) for i in range(height))
            return [v.multiply_add(x, right, old) for x, old in zip(factors, sums, strict=True)]

        start = v.load(bias.at(w, 0, column)) if bias else "zeroinitializer"
        for i, total in enumerate(w.loop("0", str(depth), accumulate, *[(v.type, start)] * height)):
            v.store(out.at(w, i, column), total)

    # With 16 lanes there are 32 registers, and otherwise 16.
    widest, tallest = (4 * w.width, 4) if w.width == 16 else (2 * w.width, 6)
    for column in range(0, columns, widest):
        v = Vectors(w, min(widest, columns - column))
        height = tallest if v.size > w.width else 8
        w.loop("0", str(rows // height), functools.partial(tile, v, column, height))
        if rest := rows % height:
            tile(v, column, rest, "0", rows - rest)


def map_rows(w: Writer, function: Callable[..., str], result: Matrix, *args: Matrix) -> None:
    """Writes `result[i] = function(vectors, *(x[i] for x in args))`, for every row."""
    v = Vectors(w, result.shape[1])

    def row(i: str) -> None:
        v.store(result.at(w, i), function(v, *(v.load(x.at(w, i)) for x in args)))

    w.loop("0", str(result.shape[0]), row)


def polynomial(v: Vectors, coefficients: Sequence[float], x: str) -> str:
    """With the highest power's coefficient first."""
    return functools.reduce(
        lambda total, c: v.multiply_add(total, x, c), coefficients[1:], _operand(coefficients[0])
    )


def _operand(x: str | float) -> str:
    return x if isinstance(x, str) else splat(np.float32(x))
