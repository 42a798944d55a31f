"""LLVM instructions for each operation of the graph, with XLA's results at the edge cases."""

import numpy as np

from jaxrl.fuse.graph import BOOL, INDEX, Node
from jaxrl.fuse.ir import Writer, scalar_type, splat
from jaxrl.fuse.simplify import COMPARISONS, LIBM

# "contract" allows fused multiply-adds. No other fast-math flag is safe: NaN must spread.
_FLOAT = {
    "add": "fadd contract", "mul": "fmul contract", "div": "fdiv", "rem": "frem", "neg": "fneg",
    "eq": "fcmp oeq", "ne": "fcmp une", "lt": "fcmp olt", "le": "fcmp ole",
}  # fmt: skip
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc",
               "rint": "rint"}  # fmt: skip
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}


def write(w: Writer, node: Node, args: list[str]) -> str:
    """Writes `node`, given the names of its arguments, and returns the name of its value."""
    dtype = node.args[-1].dtype
    if node.op == "select":
        return select(w, dtype, *args)
    if node.op == "bitcast":
        return w.let(f"bitcast {w.vector_type(dtype)} {args[0]} to {w.vector_type(node.dtype)}")
    if node.op == "convert":
        return _convert(w, args[0], dtype, node.dtype)
    if dtype.kind == "f":
        return _float(w, node, dtype, args)
    return _integer(w, node.op, dtype, *args)


def select(w: Writer, dtype: np.dtype, condition: str, yes: str, no: str) -> str:
    vector = w.vector_type(dtype)
    return w.let(f"select {w.vector_type(BOOL)} {condition}, {vector} {yes}, {vector} {no}")


def _float(w: Writer, node: Node, dtype: np.dtype, args: list[str]) -> str:
    op, vector = node.op, w.vector_type(dtype)
    if op in _FLOAT:
        return w.let(f"{_FLOAT[op]} {vector} {', '.join(args)}")
    if op in _INTRINSICS:
        return w.call(vector, f"llvm.{_INTRINSICS[op]}.{_suffix(w, dtype)}", vector, *args)
    if op in LIBM:
        return _lane_by_lane(w, op + ("f" if dtype.itemsize == 4 else ""), dtype, args)

    # This select is one instruction, and gives x if either is NaN. So only y needs a check.
    x, y = args
    beaten = w.let(f"fcmp {'ogt' if op == 'max' else 'olt'} {vector} {y}, {x}")
    result = select(w, dtype, beaten, y, x)
    if node.args[1].is_const and not np.isnan(node.args[1].value):
        return result
    return select(w, dtype, w.let(f"fcmp uno {vector} {y}, {y}"), y, result)


def _lane_by_lane(w: Writer, function: str, dtype: np.dtype, args: list[str]) -> str:
    scalar, vector, result = scalar_type(dtype), w.vector_type(dtype), "poison"
    for lane in range(w.width):
        numbers = [w.let(f"extractelement {vector} {arg}, i32 {lane}") for arg in args]
        value = w.call(scalar, function, scalar, *numbers)
        result = w.let(f"insertelement {vector} {result}, {scalar} {value}, i32 {lane}")
    return result


def _integer(w: Writer, op: str, dtype: np.dtype, x: str, y: str = "") -> str:
    vector, sign = w.vector_type(dtype), "s" if dtype.kind == "i" else "u"
    zero, ones = splat(dtype.type(0)), splat(~dtype.type(0))
    if op in COMPARISONS:
        return w.let(f"icmp {op if op in ('eq', 'ne') else sign + op} {vector} {x}, {y}")
    if op in ("max", "min"):
        return w.call(vector, f"llvm.{sign}{op}.{_suffix(w, dtype)}", vector, x, y)
    if op == "neg":
        return w.let(f"sub {vector} {zero}, {x}")
    if op == "not":
        return w.let(f"xor {vector} {x}, {ones}")
    if op == "abs":
        return _integer(w, "max", dtype, x, _integer(w, "neg", dtype, x))
    if op in ("div", "rem"):
        return _divide(w, op, dtype, x, y)
    if op in _SHIFTS:
        top = splat(dtype.type(8 * dtype.itemsize - 1))
        beyond = w.let(f"ashr {vector} {x}, {top}") if _SHIFTS[op] == "ashr" else zero
        fits = w.let(f"icmp ule {vector} {y}, {top}")
        return select(w, dtype, fits, w.let(f"{_SHIFTS[op]} {vector} {x}, {y}"), beyond)
    return w.let(f"{op} {vector} {x}, {y}")


def _divide(w: Writer, op: str, dtype: np.dtype, x: str, y: str) -> str:
    """Integer division that never traps: x / 0 is -1, x % 0 is x, and overflow wraps."""
    one, ones = splat(dtype.type(1)), splat(~dtype.type(0))
    by_zero = _integer(w, "eq", dtype, y, splat(dtype.type(0)))
    if dtype.kind == "i":
        by_minus_one = _integer(w, "eq", dtype, y, ones)
        if op == "div":
            x = select(w, dtype, by_minus_one, _integer(w, "neg", dtype, x), x)
        y = select(w, dtype, by_minus_one, one, y)
    y = select(w, dtype, by_zero, one, y)
    result = w.let(f"{'s' if dtype.kind == 'i' else 'u'}{op} {w.vector_type(dtype)} {x}, {y}")
    return select(w, dtype, by_zero, ones if op == "div" else x, result)


def _convert(w: Writer, x: str, old: np.dtype, new: np.dtype) -> str:
    source, target = w.vector_type(old), w.vector_type(new)
    widens = new.itemsize > old.itemsize
    if old == np.float32 and new.kind != "f" and np.can_cast(new, np.int32):
        return _saturate(w, x, new)
    if old.kind == "f" and new.kind != "f":
        name = f"llvm.fpto{'si' if new.kind == 'i' else 'ui'}.sat"
        return w.call(target, f"{name}.{_suffix(w, new)}.{_suffix(w, old)}", source, x)
    if old.kind == "f":
        cast = "fpext" if widens else "fptrunc"
    elif new.kind == "f":
        cast = "sitofp" if old.kind == "i" else "uitofp"
    elif source == target:
        return x
    else:
        cast = ("sext" if old.kind == "i" else "zext") if widens else "trunc"
    return w.let(f"{cast} {source} {x} to {target}")


def _saturate(w: Writer, x: str, new: np.dtype) -> str:
    """From float32. On x86, LLVM's own saturating conversion goes lane by lane."""
    floats, limits = w.vector_type(np.dtype(np.float32)), np.iinfo(new)
    result = w.let(f"fptosi {floats} {x} to {w.vector_type(INDEX)}")
    for test, limit in (("ole", limits.min), ("oge", limits.max), ("uno", 0)):
        holds = w.let(f"fcmp {test} {floats} {x}, {splat(np.float32(limit))}")
        result = select(w, INDEX, holds, splat(np.int32(limit)), result)
    return _convert(w, result, INDEX, new)


def _suffix(w: Writer, dtype: np.dtype) -> str:
    """How the name of an overloaded intrinsic spells a vector type."""
    return f"v{w.width}" + (f"f{8 * dtype.itemsize}" if dtype.kind == "f" else scalar_type(dtype))
