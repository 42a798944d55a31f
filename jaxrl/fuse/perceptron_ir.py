"""The forward and backward passes of a multilayer perceptron on one block of rows, in LLVM IR."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from jaxrl.fuse import handler, memory
from jaxrl.fuse.ir import Writer
from jaxrl.fuse.matrices import Matrix, Vectors, map_rows, multiply, polynomial

_MUCH_WORK = 10**6  # operations: each block is worth a thread
_PATIENCE = 500_000  # nanoseconds: longer than an optimiser takes between two passes
# The Padé approximant [7/6] of tanh(u) is u * P(u^2) / Q(u^2).
_TANH_P, _TANH_Q = (1, 378, 17325, 135135), (28, 3150, 62370, 135135)


class Layers(NamedTuple):
    """Dense layers, of which all but the last are normalised, if at all, and then activated.

    Attributes:
      sizes: of the input, and of each layer.
      activation: "tanh" or "relu".
      epsilon: what is added to a row's mean square to normalise it, or None not to.
    """

    sizes: tuple[int, ...]
    activation: str
    epsilon: float | None

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self.sizes))

    @property
    def kept_sizes(self) -> list[int]:
        """For the backward pass: a hidden layer's sums, if it normalises them, and its outputs."""
        return [x for x in self.sizes[1:-1] for _ in range(1 + (self.epsilon is not None))]


def forward(layers: Layers, rows: int, keeps: bool, width: int) -> str:
    """From the input and each layer's kernel and bias, the output and, if it `keeps`, the rest."""
    block = _Block(width)
    w, x = block.w, block.argument(rows, layers.sizes[0])
    output, allot = block.result(rows, layers.sizes[-1]), block.result if keeps else block.scratch

    def activate(v: Vectors, sums: str) -> str:
        if layers.epsilon is not None:
            sums = v("fmul", sums, _inverse_root_mean_square(v, sums, layers.epsilon))
        if layers.activation == "tanh":
            return _tanh(v, sums)
        return v.where(v("fcmp olt", sums, 0), 0, sums)

    for number, (before, size) in enumerate(layers.shapes, 2):
        kernel, bias = block.shared(before, size), block.shared(1, size)
        sums = output if number == len(layers.sizes) else allot(rows, size)
        multiply(w, x, kernel, sums, bias)
        if sums is not output:
            x = sums if layers.epsilon is None else allot(rows, size)
            map_rows(w, activate, x, sums)
    return block.source()


def backward(layers: Layers, rows: int, of_weights: bool, of_input: bool, width: int) -> str:
    """From the output's gradient, the input, what was kept, and the transposed kernels.

    It gives this block's gradients of each kernel and bias from the last, and then of the input.
    """
    block = _Block(width)
    w, gradient = block.w, block.argument(rows, layers.sizes[-1])
    kept = [block.argument(rows, x) for x in (layers.sizes[0], *layers.kept_sizes)]
    kernels = [block.shared(size, before) for before, size in layers.shapes]
    w.declarations["@one = internal constant float 1.0"] = None

    def through_activation(v: Vectors, gradient: str, output: str, sums: str | None = None) -> str:
        if layers.activation == "tanh":
            gradient = v("fmul", gradient, v("fsub", 1, v("fmul", output, output)))
        else:
            gradient = v.where(v("fcmp ogt", output, 0), gradient, 0)
        if sums is None or layers.epsilon is None:
            return gradient
        scale = _inverse_root_mean_square(v, sums, layers.epsilon)
        unit = v("fmul", sums, scale)
        along = v.spread(v.mean(v("fmul", gradient, unit)))
        return v("fmul", scale, v("fsub", gradient, v("fmul", unit, along)))

    for kernel in reversed(kernels):
        (size, before), x = kernel.shape, kept.pop()
        if of_weights:
            multiply(w, x.transposed, gradient, block.result(before, size))
            multiply(w, Matrix("@one", (1, rows), (0, 0)), gradient, block.result(1, size))
        if kept:
            later, gradient = gradient, block.scratch(rows, before)
            multiply(w, later, kernel, gradient)
            sums = [] if layers.epsilon is None else [kept.pop()]
            map_rows(w, through_activation, gradient, gradient, x, *sums)
        elif of_input:
            multiply(w, gradient, kernel, block.result(rows, before))
    return block.source()


def _inverse_root_mean_square(v: Vectors, x: str, epsilon: float) -> str:
    one = Vectors(v.w, 1)
    square = one("fadd", v.mean(v("fmul", x, x)), epsilon)
    return v.spread(one("fdiv", 1, v.w.call(one.type, "llvm.sqrt.v1f32", one.type, square)))


def _tanh(v: Vectors, x: str) -> str:
    """By 2t / (1 + t^2), where t = tanh(x / 2). That squares the approximant's error near 1."""
    x = v.where(v("fcmp ogt", x, 9), 9, v.where(v("fcmp olt", x, -9), -9, x))
    half = v("fmul", x, 0.5)
    square = v("fmul", half, half)
    p, q = v("fmul", half, polynomial(v, _TANH_P, square)), polynomial(v, _TANH_Q, square)
    return v("fdiv", v("fmul", v("fadd", p, p), q), v.multiply_add(p, p, v("fmul", q, q)))


class _Block:
    """The function that the handler calls for each block. It hands out XLA's buffers in order."""

    def __init__(self, width: int) -> None:
        self.w, self._scratch = Writer(width), 0
        self._arguments, self._results = self._buffers("%args"), self._buffers("%rets")

    def shared(self, rows: int, columns: int) -> Matrix:
        return Matrix.dense(next(self._arguments), rows, columns)

    def argument(self, rows: int, columns: int) -> Matrix:
        return self._own(next(self._arguments), rows, columns)

    def result(self, rows: int, columns: int) -> Matrix:
        return self._own(next(self._results), rows, columns)

    def scratch(self, rows: int, columns: int) -> Matrix:
        address = self.w.let(f"getelementptr i8, ptr %scratch, i64 {self._scratch}")
        self._scratch += -(-4 * rows * columns // memory.ALIGNMENT) * memory.ALIGNMENT
        return Matrix.dense(address, rows, columns)

    def source(self) -> str:
        return handler.around(self.w, self._scratch, 1, _MUCH_WORK, _PATIENCE)

    def _buffers(self, table: str) -> Iterator[str]:
        return (handler.data(self.w, table, place) for place in itertools.count())

    def _own(self, start: str, rows: int, columns: int) -> Matrix:
        address = self.w.let(f"getelementptr [{rows * columns} x float], ptr {start}, i64 %row")
        return Matrix.dense(address, rows, columns)
