"""Rules for JAX's elementwise, rearranging and reducing primitives.

A rule takes the builder, one array of nodes per operand and the primitive's parameters, with
`dtype` set to that of the first result. It returns an array of nodes, or a list of them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from jaxrl.fuse import elementary
from jaxrl.fuse.graph import BOOL, Node, Nodes
from jaxrl.fuse.simplify import LIBM, Builder, each, pack

Rule = Callable[..., Nodes | list[Nodes]]
DType = np.dtype


# Elementwise


def _elementwise(scalar: Callable[..., Node]) -> Rule:
    return lambda g, *arrays, **_: each(functools.partial(scalar, g), *arrays)


def _apply(g: Builder, op: str, *args: Node) -> Node:
    """`g(op, *args)`, with arithmetic in place of a float32 call to the C library."""
    node = g(op, *args)
    if node.op not in LIBM or node.dtype != np.float32:
        return node
    with g.real_numbers(False):
        return elementary.expand(g, node.op, *node.args)


def _erf_inv(g: Builder, x: Node) -> Node:
    with g.real_numbers(False):
        return elementary.expand(g, "erf_inv", x)


def _sine_and_cosine(g: Builder, angle: Node) -> tuple[Node, Node]:
    sine, cosine = _apply(g, "sin", angle), _apply(g, "cos", angle)
    g.put_on_circle(angle, sine, cosine)
    return sine, cosine


def _operation(op: str) -> Rule:
    """Applies `op` to the operands converted to the result's type."""

    def rule(g: Builder, *arrays: Nodes, dtype: DType, **_: object) -> Nodes:
        return each(lambda *xs: _apply(g, op, *[g.convert(x, dtype) for x in xs]), *arrays)

    return rule


def _sign(g: Builder, x: Node) -> Node:
    zero = g.like(x, 0)
    negative = g.select(g("lt", x, zero), g("neg", g.like(x, 1)), x)
    return g.select(g("lt", zero, x), g.like(x, 1), negative)


def _reciprocal(g: Builder, x: Node) -> Node:
    return g("div", g.like(x, 1), x)


def _integer_pow(g: Builder, x: Nodes, *, y: int, **_: object) -> Nodes:
    def power(base: Node) -> Node:
        result = g.like(base, 1)
        for bit in f"{abs(y):b}":
            result = g("mul", result, result)
            result = g("mul", result, base) if bit == "1" else result
        return _reciprocal(g, result) if y < 0 else result

    return each(power, x)


def _round(g: Builder, x: Nodes, *, rounding_method: lax.RoundingMethod, **_: object) -> Nodes:
    def away_from_zero(value: Node) -> Node:
        whole = g("trunc", value)
        is_far = g("le", g.like(value, 0.5), g("abs", g.sub(value, whole)))
        return g.select(is_far, g("add", whole, _sign(g, value)), whole)

    to_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return each(functools.partial(g, "rint") if to_even else away_from_zero, x)


def _select_n(g: Builder, which: Node, *cases: Node) -> Node:
    if which.dtype == BOOL:
        return g.select(which, cases[-1], cases[0])
    result = cases[0]
    for number, case in enumerate(cases[1:], start=1):
        result = g.select(g("le", g.like(which, number), which), case, result)
    return result


def _bitcast(g: Builder, x: Nodes, *, dtype: DType, **_: object) -> Nodes:
    return each(lambda node: g.bitcast(node, dtype), x)


# Rearranging: these only move nodes, and cost nothing in the kernel.


def _broadcast_in_dim(
    g: Builder, x: Nodes, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: object
) -> Nodes:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(
    g: Builder, x: Nodes, *, new_sizes: Sequence[int], dimensions: Sequence[int] | None, **_: object
) -> Nodes:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(g: Builder, x: Nodes, *, strides: Sequence[int] | None, **params: Any) -> Nodes:
    bounds = params["start_indices"], params["limit_indices"], strides or [1] * x.ndim
    window: Any = (*map(slice, *bounds), ...)
    return x[window]


def _pad(
    g: Builder, x: Nodes, fill: Nodes, *, padding_config: Sequence[Sequence[int]], **_: object
) -> Nodes:
    for axis, (low, high, interior) in enumerate(padding_config):
        x = np.moveaxis(x, axis, 0)
        size = low + high + len(x) + max(len(x) - 1, 0) * interior
        places = low + np.arange(len(x)) * (interior + 1)
        inside = (places >= 0) & (places < size)
        padded = np.full((size, *x.shape[1:]), fill.item(), object)
        padded[places[inside]] = x[inside]
        x = np.moveaxis(padded, 0, axis)
    return x


def _iota(g: Builder, *, dtype: DType, shape: Sequence[int], dimension: int, **_: object) -> Nodes:
    return g.array(np.indices(shape, dtype)[dimension])


# Reducing


def _lines(x: Nodes, axes: Sequence[int]) -> tuple[Nodes, tuple[int, ...]]:
    """`x` as a matrix with `axes` along its rows, and the shape of the other axes."""
    x = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    kept, reduced = x.shape[: x.ndim - len(axes)], x.shape[x.ndim - len(axes) :]
    return x.reshape(math.prod(kept), math.prod(reduced)), kept


def _reduce(op: str, identity: int | None = None) -> Rule:
    def rule(g: Builder, x: Nodes, *, axes: Sequence[int], dtype: DType, **_: object) -> Nodes:
        lines, shape = _lines(x, axes)
        start = [] if identity is None else [g.const(np.array(identity).astype(dtype), dtype)]
        combine = functools.partial(g, op)
        return pack((functools.reduce(combine, [*start, *line]) for line in lines), shape)

    return rule


def _cumulative(op: str) -> Rule:
    def rule(g: Builder, x: Nodes, *, axis: int, reverse: bool, **_: object) -> Nodes:
        flipped = (axis,) if reverse else ()
        combine = np.frompyfunc(functools.partial(g, op), 2, 1)
        return np.flip(combine.accumulate(np.flip(x, flipped), axis), flipped)

    return rule


def _is_nan(g: Builder, x: Node) -> Node:
    return g("ne", x, x) if x.dtype.kind == "f" else g.const(False, BOOL)


def _arg_extreme(*, largest: bool) -> Rule:
    def rule(g: Builder, x: Nodes, *, axes: Sequence[int], dtype: DType, **_: object) -> Nodes:
        def find(line: Nodes) -> Node:
            best, place = line[0], g.const(0, dtype)
            for number, value in enumerate(line[1:], start=1):
                holds = g("le", value, best) if largest else g("le", best, value)
                holds = g("or", holds, _is_nan(g, best))
                best = g.select(holds, best, value)
                place = g.select(holds, place, g.const(number, dtype))
            return place

        lines, shape = _lines(x, axes)
        return pack(map(find, lines), shape)

    return rule


def _sort(g: Builder, *arrays: Nodes, dimension: int, num_keys: int, **_: object) -> list[Nodes]:
    """Insertion sort as a network of swaps between neighbours, which is stable. NaN is last."""

    def precedes(first: Nodes, second: Nodes) -> Node:
        result = g.const(False, BOOL)
        for x, y in zip(first[:num_keys][::-1], second[:num_keys][::-1], strict=True):
            less, more = (
                g("not", g("or", g("le", b, a), _is_nan(g, a))) for a, b in ((x, y), (y, x))
            )
            result = g("or", less, g("and", g("not", more), result))
        return result

    records = np.stack([np.moveaxis(array, dimension, -1) for array in arrays], axis=-1)
    for index in np.ndindex(records.shape[:-2]):
        line = records[index]
        for last in range(1, len(line)):
            for i in range(last, 0, -1):
                swap = functools.partial(g.select, precedes(line[i], line[i - 1]))
                line[i - 1 : i + 1] = each(swap, line[[i, i - 1]], line[i - 1 : i + 1])
    return [np.moveaxis(records[..., i], -1, dimension) for i in range(len(arrays))]


_SAME_NAME = (
    *LIBM, "add", "mul", "div", "rem", "neg", "abs", "max", "min", "sqrt", "floor", "ceil",
    "and", "or", "xor", "not", "shift_left", "shift_right_logical", "shift_right_arithmetic",
)  # fmt: skip

RULES: dict[str, Rule] = {name: _operation(name) for name in _SAME_NAME} | {
    "sub": _elementwise(Builder.sub),
    "sin": _elementwise(lambda g, x: _sine_and_cosine(g, x)[0]),
    "cos": _elementwise(lambda g, x: _sine_and_cosine(g, x)[1]),
    "erf_inv": _elementwise(_erf_inv),
    "eq": _elementwise(lambda g, x, y: g("eq", x, y)),
    "ne": _elementwise(lambda g, x, y: g("ne", x, y)),
    "lt": _elementwise(lambda g, x, y: g("lt", x, y)),
    "le": _elementwise(lambda g, x, y: g("le", x, y)),
    "gt": _elementwise(lambda g, x, y: g("lt", y, x)),
    "ge": _elementwise(lambda g, x, y: g("le", y, x)),
    "sign": _elementwise(_sign),
    "square": _elementwise(lambda g, x: g("mul", x, x)),
    "rsqrt": _elementwise(lambda g, x: _reciprocal(g, g("sqrt", x))),
    "logistic": _elementwise(
        lambda g, x: _reciprocal(g, g("add", _apply(g, "exp", g("neg", x)), g.like(x, 1)))
    ),
    "is_finite": _elementwise(lambda g, x: g("lt", g("abs", x), g.like(x, math.inf))),
    "clamp": _elementwise(lambda g, low, x, high: g("min", g("max", x, low), high)),
    "select_n": _elementwise(_select_n),
    "integer_pow": _integer_pow,
    "round": _round,
    "convert_element_type": lambda g, x, dtype, **_: each(lambda n: g.convert(n, dtype), x),
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": _reshape,
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "empty": lambda g, shape, dtype, **_: g.array(np.zeros(shape, dtype)),
    "empty2": lambda g, dtype, **_: g.array(np.zeros((), dtype)),
    "squeeze": lambda g, x, dimensions, **_: x.squeeze(tuple(dimensions)),
    "transpose": lambda g, x, permutation, **_: x.transpose(permutation),
    "rev": lambda g, x, dimensions, **_: np.flip(x, dimensions),
    "tile": lambda g, x, reps, **_: np.tile(x, reps),
    "concatenate": lambda g, *xs, dimension, **_: np.concatenate(xs, dimension),
    "stack": lambda g, *xs, axis, **_: np.stack(xs, axis),
    "unstack": lambda g, x, axis, **_: [np.asarray(y, object) for y in np.moveaxis(x, axis, 0)],
    "split": lambda g, x, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "reduce_sum": _reduce("add", 0),
    "reduce_prod": _reduce("mul", 1),
    "reduce_and": _reduce("and", -1),
    "reduce_or": _reduce("or", 0),
    "reduce_max": _reduce("max"),
    "reduce_min": _reduce("min"),
    "cumsum": _cumulative("add"),
    "cumprod": _cumulative("mul"),
    "cummax": _cumulative("max"),
    "cummin": _cumulative("min"),
    "argmax": _arg_extreme(largest=True),
    "argmin": _arg_extreme(largest=False),
    "sort": _sort,
}
