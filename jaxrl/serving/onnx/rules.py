"""ONNX nodes for each JAX primitive of a network."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl._core.types import Equation
from jaxrl.serving.onnx.graph import Graph, Tensor, Value, integers

_SAME = {
    "abs": "Abs", "add": "Add", "and": "And", "ceil": "Ceil", "cos": "Cos", "div": "Div",
    "eq": "Equal", "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual",
    "gt": "Greater", "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less",
    "max": "Max", "min": "Min", "mul": "Mul", "neg": "Neg", "not": "Not", "or": "Or", "pow": "Pow",
    "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt", "sub": "Sub", "tanh": "Tanh",
}  # fmt: skip

_FORMULAS: dict[str, Callable[..., str]] = {
    "clamp": lambda g, one, low, x, high: g("Min", g("Max", x, low), high),
    "copy": lambda g, one, x: x,
    "erfc": lambda g, one, x: g("Sub", one, g("Erf", x)),
    "expm1": lambda g, one, x: g("Sub", g("Exp", x), one),
    "log1p": lambda g, one, x: g("Log", g("Add", x, one)),
    "ne": lambda g, one, x, y: g("Not", g("Equal", x, y)),
    "rsqrt": lambda g, one, x: g("Div", one, g("Sqrt", x)),
    "square": lambda g, one, x: g("Mul", x, x),
    "stop_gradient": lambda g, one, x: x,
}

_REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_min": "ReduceMin", "reduce_sum": "ReduceSum"}

_MOVES = dict.fromkeys(["concatenate", "pad", "stack"], slice(None))
_MOVES |= dict.fromkeys(
    ["broadcast_in_dim", "dynamic_slice", "gather", "reshape", "rev", "slice", "split", "squeeze",
     "tile", "transpose", "unstack"],
    slice(1),
)  # fmt: skip
"""Primitives that only move elements, and the operands whose elements they move."""


def evaluate(eqn: Equation, inputs: Sequence[Value], **changes: Any) -> list[Value]:
    results = eqn.primitive.bind(*inputs, **eqn.params | changes)
    return results if eqn.primitive.multiple_results else [results]


def translate(g: Graph, eqn: Equation, inputs: list[Value]) -> list[str]:
    """The names of the equation's results. At least one of its inputs varies by row."""
    name = eqn.primitive.name
    if name in _MOVES and not any(
        isinstance(x, Tensor) for x in inputs[len(inputs[_MOVES[name]]) :]
    ):
        return _move(g, eqn, inputs)
    if (result := _compute(g, name, eqn.outvars[0].aval, inputs, eqn.params)) is None:
        raise NotImplementedError(
            f"The policy cannot be exported, as it uses JAX's {name!r} in a way that jaxrl does "
            "not translate to ONNX."
        )
    return [result]


def _compute(
    g: Graph, name: str, result: jax.core.ShapedArray, inputs: list[Value], params: Any
) -> str | None:
    def aligned() -> list[Value]:
        """JAX broadcasts a scalar, which here has the axis of rows in the way."""
        ones = (1,) * result.ndim
        return [g.reshape(x, x.shape or ones) if isinstance(x, Tensor) else x for x in inputs]

    first = inputs[0]
    if name in _SAME:
        return g(_SAME[name], *aligned())
    if name in _FORMULAS:
        return _FORMULAS[name](g, np.ones((), result.dtype), *aligned())
    if name in _REDUCTIONS:
        axes = integers(*params["axes"]) + 1
        return g(_REDUCTIONS[name], first, axes, keepdims=0, noop_with_empty_axes=1)
    match name:
        case "argmax" | "argmin":
            op = "ArgMax" if name == "argmax" else "ArgMin"
            return g.cast(g(op, first, axis=params["axes"][0] + 1, keepdims=0), result.dtype)
        case "convert_element_type":
            return g.cast(first, result.dtype)
        case "conv_general_dilated" if not isinstance(inputs[1], Tensor) and _is_plain(params):
            return _convolve(g, first, np.asarray(inputs[1]), result.shape, params)
        case "dot_general" if first.dtype == inputs[1].dtype == result.dtype:
            return _dot(g, first, inputs[1], params["dimension_numbers"])
        case "dynamic_slice" if not isinstance(first, Tensor):
            return _look_up(g, np.asarray(first), inputs[1:], result.shape)
        case "gather" if not isinstance(first, Tensor) and _takes_rows(first, result, params):
            places = g.reshape(inputs[1], inputs[1].shape[:-1])
            return g("Gather", first, places)
        case "integer_pow":
            return g("Pow", first, np.asarray(params["y"], result.dtype))
        case "select_n" if first.dtype == bool and result.dtype != bool:
            condition, no, yes = aligned()
            return g("Where", condition, yes, no)
    return None


def _move(g: Graph, eqn: Equation, inputs: list[Value]) -> list[str]:
    """Runs the primitive on the positions of the elements, and gathers by what comes out."""
    sources = inputs[_MOVES[eqn.primitive.name]]
    sizes = [math.prod(x.shape) for x in sources]
    parts = np.split(np.arange(sum(sizes), dtype=np.int32), np.cumsum(sizes)[:-1])
    positions = [part.reshape(x.shape) for part, x in zip(parts, sources, strict=True)]
    fill = {"fill_value": -1} if "fill_value" in eqn.params else {}
    results = evaluate(eqn, [*positions, *inputs[len(sources) :]], **fill)

    def gather(picks: np.ndarray) -> str:
        if picks.min(initial=0) < 0:
            raise NotImplementedError("The policy cannot be exported: it indexes out of bounds.")
        is_in_order = np.array_equal(picks.ravel(), range(sum(sizes)))
        if is_in_order and len(sources) == 1:
            return g.reshape(sources[0], picks.shape)
        flats = [g.reshape(g.rows(x), (n,)) for x, n in zip(sources, sizes, strict=True) if n]
        flat = g("Concat", *flats, axis=1) if len(flats) > 1 else flats[0]
        return g.reshape(flat, picks.shape) if is_in_order else g("Gather", flat, picks, axis=1)

    return [gather(np.asarray(picks)) for picks in results]


def _dot(g: Graph, left: Value, right: Value, dimensions: jax.lax.DotDimensionNumbers) -> str:
    is_layer = dimensions == (((len(left.shape) - 1,), (0,)), ((), ())) and len(right.shape) <= 2
    if is_layer and not isinstance(right, Tensor):
        return g("MatMul", left, right)
    contracted, batched = dimensions
    lefts = list(string.ascii_lowercase[: len(left.shape)])
    rights = list(string.ascii_lowercase[len(lefts) :][: len(right.shape)])
    for axes in (contracted, batched):
        for i, j in zip(*axes, strict=True):
            rights[j] = lefts[i]
    free = [x for x in lefts + rights if (x in lefts) != (x in rights)]
    kept = "".join(["z", *(lefts[i] for i in batched[0]), *free])
    pairs = (left, lefts), (right, rights)
    operands = ",".join("z" * isinstance(x, Tensor) + "".join(axes) for x, axes in pairs)
    return g("Einsum", left, right, equation=f"{operands}->{kept}")


def _is_plain(convolution: Any) -> bool:
    """Whether it is not a transposed one."""
    is_dense = set(convolution["lhs_dilation"]) == {1} == {convolution["batch_group_count"]}
    return is_dense and np.min(convolution["padding"]) >= 0


def _convolve(g: Graph, x: Tensor, kernel: np.ndarray, shape: tuple[int, ...], params: Any) -> str:
    """ONNX takes the batch, the channels and then space. Rows join the batch."""
    of_input, of_kernel, of_result = map(list, params["dimension_numbers"])
    ordered = g("Transpose", x, perm=[0, *(1 + i for i in of_input)])
    result = g(
        "Conv",
        g("Reshape", ordered, integers(-1, *(x.shape[i] for i in of_input[1:]))),
        kernel.transpose(of_kernel),
        strides=params["window_strides"],
        pads=np.transpose(params["padding"]).ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    result = g("Reshape", result, integers(-1, *(shape[i] for i in of_result)))
    return g("Transpose", result, perm=[0, *(1 + np.argsort(of_result)).tolist()])


def _takes_rows(table: Value, result: jax.core.ShapedArray, params: Any) -> bool:
    """Whether a gather is `table[indices]`, as in an embedding."""
    rest = tuple(range(result.ndim - table.ndim + 1, result.ndim))
    is_whole = tuple(params["slice_sizes"]) == (1, *table.shape[1:])
    return is_whole and params["dimension_numbers"] == jax.lax.GatherDimensionNumbers(
        rest, (0,), (0,)
    )


def _look_up(g: Graph, table: np.ndarray, starts: list[Value], shape: tuple[int, ...]) -> str:
    """A slice of a constant, at a place that JAX would clamp."""
    picks: Any = np.ravel_multi_index(tuple(np.indices(shape)), table.shape)
    for axis, start in enumerate(starts):
        start = g.cast(g.reshape(g.rows(start), (1,) * table.ndim), np.int64)
        start = g("Min", g("Max", start, integers(0)), integers(table.shape[axis] - shape[axis]))
        picks = g("Add", picks, g("Mul", start, integers(math.prod(table.shape[axis + 1 :]))))
    return g("Gather", table.ravel(), picks)
