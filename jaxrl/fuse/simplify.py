"""Simplification, applied to each operation before it becomes a node.

Sparsity and planarity in a model show up as zeros and ones, and fold away here. Among real
numbers, `x * 0` is 0 even where `x` is not finite, and zero has no sign.
"""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np
from jax.typing import ArrayLike

from jaxrl._core.types import Array
from jaxrl.fuse.algebra import Algebra
from jaxrl.fuse.graph import BOOL, Node, Nodes

COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
_COMMUTATIVE = frozenset({"add", "mul", "max", "min", "and", "or", "xor", "eq", "ne"})


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return x / y
    return (x - _remainder(x, y)) // y if y else ~y


def _remainder(x: Array, y: Array) -> Array:
    return np.fmod(x, y) if y or x.dtype.kind == "f" else x


def _shift(shift: Callable[[Array, Array], Array], kind: str) -> Callable[[Array, Array], Array]:
    return lambda x, y: shift(x.astype(f"{kind}{x.itemsize}"), y.astype(f"{kind}{x.itemsize}"))


LIBM: dict[str, Callable[..., Array]] = {
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh,
    "atan": np.arctan, "atan2": np.arctan2, "atanh": np.arctanh, "cbrt": np.cbrt,
    "cos": np.cos, "cosh": np.cosh, "erf": lambda x: np.float64(math.erf(x)), "exp": np.exp,
    "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "pow": np.power,
    "sin": np.sin, "sinh": np.sinh, "tan": np.tan, "tanh": np.tanh,
}  # fmt: skip
"""Operations that the C library computes, under their names there and in JAX."""

_FOLD: dict[str, Callable[..., Array]] = LIBM | {
    "add": np.add, "mul": np.multiply, "div": _divide, "neg": np.negative, "abs": np.abs,
    "rem": _remainder, "max": np.maximum, "min": np.minimum, "sqrt": np.sqrt,
    "floor": np.floor, "ceil": np.ceil, "rint": np.rint, "trunc": np.trunc,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shift_left": np.left_shift, "shift_right_logical": _shift(np.right_shift, "u"),
    "shift_right_arithmetic": _shift(np.right_shift, "i"),
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
}  # fmt: skip


class Builder(Algebra):
    """A graph that is simplified as it is built: `g("add", x, y)` is a node equal to x + y."""

    def __init__(self) -> None:
        super().__init__()
        self._results: dict[tuple[str, tuple[Node, ...], bool], Node] = {}

    def __call__(self, op: str, *args: Node) -> Node:
        key = op, args, self.are_real  # most operations of a sparse model are repeats, on zeros
        node = self._results.get(key)
        if node is None or not node.region.is_open:
            node = self._results[key] = self._simplify(op, args)
        return node

    def _simplify(self, op: str, args: tuple[Node, ...]) -> Node:
        dtype = BOOL if op in COMPARISONS else args[0].dtype
        if args[0].is_const and args[-1].is_const:
            return self.const(_FOLD[op](*(arg.value for arg in args)).astype(dtype), dtype)
        if op in _COMMUTATIVE and _rank(args[0]) > _rank(args[1]):
            args = args[::-1]
        rule = _RULES.get(op)
        return (rule and rule(self, *args)) or self.node(op, dtype, *args)

    def sub(self, x: Node, y: Node) -> Node:
        return self("add", x, self("neg", y))

    def like(self, x: Node, number: float) -> Node:
        """The constant `number`, with the type of `x`."""
        return self.const(number, x.dtype)

    def select(self, condition: Node, yes: Node, no: Node) -> Node:
        if condition.is_const:
            return yes if condition.value else no
        if condition.op == "not":
            return self.select(condition.args[0], no, yes)
        if yes.op == "select" and yes.args[0] is condition:
            yes = yes.args[1]
        if no.op == "select" and no.args[0] is condition:
            no = no.args[2]
        if yes is no or (yes.equals(0) and no.equals(0)):
            return yes
        if yes.dtype == BOOL and (yes.is_const or no.is_const):
            unless = self("and", self("not", condition), no)
            return self("or", self("and", condition, yes), unless)
        return self.node("select", yes.dtype, condition, yes, no)

    def convert(self, x: Node, dtype: np.dtype) -> Node:
        if x.dtype == dtype:
            return x
        if dtype == BOOL:
            return self("ne", x, self.like(x, 0))
        if x.dtype == BOOL:
            return self.select(x, self.const(1, dtype), self.const(0, dtype))
        if x.op == "select" and x.args[1].is_const and x.args[2].is_const:
            return self.select(x.args[0], *(self.convert(arg, dtype) for arg in x.args[1:]))
        if not x.is_const:
            return self.node("convert", dtype, x)
        if x.dtype.kind == "f" and dtype.kind != "f":
            limits = np.iinfo(dtype)
            saturated = min(max(float(np.nan_to_num(x.value)), limits.min), limits.max)
            return self.const(saturated, dtype)
        return self.const(x.value.astype(dtype), dtype)

    def bitcast(self, x: Node, dtype: np.dtype) -> Node:
        if x.is_const:
            return self.const(x.value.view(dtype), dtype)
        return self.node("bitcast", dtype, x)

    def dot(self, xs: Iterable[Node], ys: Iterable[Node], start: Node) -> Node:
        """`start` plus the sum of the products of `xs` and `ys`."""
        plus, times = ("or", "and") if start.dtype == BOOL else ("add", "mul")
        products = (self(times, x, y) for x, y in zip(xs, ys, strict=True))
        return functools.reduce(functools.partial(self, plus), products, start)

    def array(self, values: ArrayLike) -> Nodes:
        """Constant nodes for an array of numbers."""
        values = np.asarray(values)
        return pack([self.const(value, values.dtype) for value in values.flat], values.shape)


def pack(nodes: Iterable[Node], shape: tuple[int, ...]) -> Nodes:
    return np.fromiter(nodes, object).reshape(shape)


def each(function: Callable[..., Node], *arrays: Nodes) -> Nodes:
    """Applies `function` element by element, with broadcasting."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _rank(x: Node) -> tuple[bool, int]:
    """Orders the operands of a commutative operation: constants last, signs ignored."""
    return x.is_const, _unsigned(x).serial


def _unsigned(x: Node) -> Node:
    return x.args[0] if x.op == "neg" else x


# Each rule returns a simpler node, or None. Negation is always moved outward, so that
# `a - b` and `b - a`, or `-a * b` and `a * b`, share one node.


def _add(g: Builder, x: Node, y: Node) -> Node | None:
    if y.equals(0) and (g.is_exact(x) or x.op != "neg"):
        return x
    if not g.is_exact(x):
        return None
    if x.op == "neg":
        return g("neg", g.sub(x.args[0], y))
    if y.op == "neg" and y.args[0] is x:
        return g.like(x, 0)
    return None


def _mul(g: Builder, x: Node, y: Node) -> Node | None:
    if y.equals(0) and g.is_exact(x):
        return g.like(y, 0)
    if y.equals(1):
        return x
    if x.op == "neg":
        return g("neg", g("mul", x.args[0], y))
    if y.op == "neg" or (y.is_const and y.dtype.kind == "f" and y.value < 0):
        return g("neg", g("mul", x, g("neg", y)))
    for mask, value in ((y, x), (x, y)) if g.is_exact(x) else ():
        if mask.op == "select" and mask.args[1].equals(1) and mask.args[2].equals(0):
            return g.select(mask.args[0], value, mask.args[2])
    return None


def _div(g: Builder, x: Node, y: Node) -> Node | None:
    if x.dtype.kind != "f":
        return None
    if x.equals(0) and g.is_exact(x):
        return x
    if y.is_const and abs(y.value) * np.finfo(y.dtype).tiny < 1:
        return g("mul", x, g("div", g.like(y, 1), y))
    if x.op == "neg":
        return g("neg", g("div", x.args[0], y))
    return None


def _pow(g: Builder, x: Node, y: Node) -> Node | None:
    if y.is_const and y.value in (0, 1, 2, 3):
        return functools.reduce(functools.partial(g, "mul"), [x] * int(y.value), g.like(x, 1))
    return None


def _and(g: Builder, x: Node, y: Node) -> Node | None:
    if x is y or (y.is_const and not ~y.value):
        return x
    return y if y.equals(0) else None


def _or(g: Builder, x: Node, y: Node) -> Node | None:
    if x is y or y.equals(0):
        return x
    return y if y.is_const and not ~y.value else None


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "mul": _mul,
    "div": _div,
    "pow": _pow,
    "and": _and,
    "or": _or,
    "neg": lambda g, x: x.args[0] if x.op == "neg" else None,
    "not": lambda g, x: x.args[0] if x.op == "not" else None,
    "abs": lambda g, x: g("abs", x.args[0]) if x.op in ("neg", "abs") else None,
    "max": lambda g, x, y: x if x is y or y.equals(-math.inf) else None,
    "min": lambda g, x, y: x if x is y or y.equals(math.inf) else None,
}
