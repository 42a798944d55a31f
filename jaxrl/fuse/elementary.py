"""The C library's float32 functions as arithmetic, which suits vector lanes and needs no library.

`exp`, `sin` and `cos` work in float32, for speed. The others work in float64 to about ten digits
and round once. That leaves room for plain identities, in range as well as in precision.
"""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np
from jax.typing import DTypeLike
from numpy.polynomial import chebyshev

from jaxrl.fuse import trig
from jaxrl.fuse.graph import Node
from jaxrl.fuse.simplify import Builder

_LN2 = math.log(2)
_LN2_HEAD = round(_LN2 * 2**16) / 2**16  # 16 bits, so its multiples are exact in float32
_SMALL = 1e-5  # below this an identity cancels too much, and a series can stop before x ** 3

_EXP = [1 / math.factorial(k) for k in range(10)]
_ATANH = [1 / (2 * k + 1) for k in range(7)]
_ATAN = [(-1) ** k / (2 * k + 1) for k in range(11)]


def expand(g: Builder, op: str, *args: Node) -> Node:
    """`op(*args)` in basic operations, for float32 `args` and "erf_inv" or an `op` in `LIBM`."""
    if op in _IN_FLOAT32:
        return _IN_FLOAT32[op](*(_Value(g, arg) for arg in args)).node
    return _IN_FLOAT64[op](*(_Value(g, arg).to("f8") for arg in args)).to("f4").node


def _operator(op: str, *, swap: bool = False) -> Callable[[_Value, _Value | float], _Value]:
    return lambda x, y: x.lift(y).apply(op, x) if swap else x.apply(op, y)


@dataclasses.dataclass(frozen=True, eq=False)
class _Value:
    """A node with Python's operators. A number beside it takes its type."""

    g: Builder
    node: Node

    def lift(self, x: _Value | float) -> _Value:
        return x if isinstance(x, _Value) else _Value(self.g, self.g.like(self.node, x))

    def apply(self, op: str, *others: _Value | float) -> _Value:
        return _Value(self.g, self.g(op, self.node, *(self.lift(x).node for x in others)))

    def to(self, dtype: DTypeLike) -> _Value:
        return _Value(self.g, self.g.convert(self.node, np.dtype(dtype)))

    def view(self, kind: str) -> _Value:
        """The same bits as a float ("f") or an integer ("i")."""
        dtype = np.dtype(f"{kind}{self.node.dtype.itemsize}")
        return _Value(self.g, self.g.bitcast(self.node, dtype))

    def __neg__(self) -> _Value:
        return self.apply("neg")

    def __abs__(self) -> _Value:
        return self.apply("abs")

    def __sub__(self, other: _Value | float) -> _Value:
        return self + -other

    def __rsub__(self, other: float) -> _Value:
        return -self + other

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __and__, __or__ = _operator("and"), _operator("or")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_arithmetic")
    equals, differs = _operator("eq"), _operator("ne")


def _where(condition: _Value, yes: _Value | float, no: _Value) -> _Value:
    return _Value(no.g, no.g.select(condition.node, no.lift(yes).node, no.node))


def _polynomial(coefficients: Sequence[float], x: _Value) -> _Value:
    return _Value(x.g, trig.polynomial(x.g, coefficients, x.node))


def _sine(x: _Value, quarter_turns: int) -> _Value:
    return _Value(x.g, trig.sine(x.g, x.node, quarter_turns))


def _sqrt(x: _Value) -> _Value:
    return x.apply("sqrt")


def _clip(x: _Value, limit: float) -> _Value:
    return x.apply("min", limit).apply("max", -limit)


def _sign_bit(x: _Value) -> _Value:
    return x.view("i") < 0


def _flip(x: _Value, sign: _Value) -> _Value:
    """`x`, negated if `sign` is negative or minus zero."""
    return _where(_sign_bit(sign), -x, x)


def _two_to(k: _Value) -> _Value:
    """2 ** k, for a whole `k` that gives a normal number."""
    info = np.finfo(k.node.dtype)
    biased = k + (2**info.nmant + info.maxexp - 1)  # the exponent field, in the lowest bits
    return (biased.view("i") << info.nmant).view("f")


def _exp(x: _Value) -> _Value:
    """2 ** k * exp(r), with |r| <= log(2) / 2. It levels off beyond the range of float32."""
    x = _clip(x, 150)
    k = (x / _LN2).apply("rint")
    r = x - k * _LN2_HEAD - k * (_LN2 - _LN2_HEAD)
    if x.node.dtype == np.float64:
        return _polynomial(_EXP, r) * _two_to(k)
    half = (k / 2).apply("rint")  # 2 ** k alone may be out of range
    return _polynomial(_EXP[:8], r) * _two_to(half) * _two_to(k - half)


def _log(x: _Value) -> _Value:
    """k * log(2) + log(m), with m within a factor sqrt(2) of 1."""
    k = (x.view("i") - x.lift(math.sqrt(0.5)).view("i")) >> 52
    m = (x.view("i") - (k << 52)).view("f")
    s = (m - 1) / (m + 1)
    # Through int32, which every vector unit can convert.
    log = k.to("i4").to("f8") * _LN2 + 2 * s * _polynomial(_ATANH, s * s)
    edge = _where(x.equals(0), -math.inf, _where(x < 0, math.nan, x))
    return _where((x > 0) & (x < math.inf), log, edge)


def _angle(y: _Value, x: _Value) -> _Value:
    """The angle of the point (x, |y|), from 0 to pi."""
    run, rise = abs(x), abs(y)
    t = run.apply("min", rise) / run.apply("max", rise)
    t = _where(run.equals(rise), (rise > 0).to("f8"), t)  # for 0 / 0 and inf / inf
    is_far = t > math.tan(math.pi / 8)
    t = _where(is_far, (t - 1) / (t + 1), t)
    angle = t * _polynomial(_ATAN, t * t)
    angle = _where(is_far, math.pi / 4 + angle, angle)
    angle = _where(rise > run, math.pi / 2 - angle, angle)
    return _where(_sign_bit(x), math.pi - angle, angle)


def _pow(x: _Value, y: _Value) -> _Value:
    size = _where(abs(x).equals(1) | y.equals(0), 1, _exp(y * _log(abs(x))))
    whole = y.apply("trunc")
    is_odd = whole.equals(y) & (y / 2).apply("trunc").differs(y / 2)
    is_complex = whole.differs(y) & (x < 0) & (x > -math.inf)
    return _where(is_complex, math.nan, _where(is_odd, _flip(size, x), size))


def _fit_erf() -> list[float]:
    """erf(x) / x for |x| <= 4 as a polynomial in x * x / 8 - 1, through Chebyshev's points."""
    ratio = np.vectorize(lambda u: math.erf(x := math.sqrt(8 * u + 8)) / x)
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(ratio, 18)).tolist()


_ERF = _fit_erf()


def _erf(x: _Value) -> _Value:
    x = _clip(x, 4)  # erf(4) rounds to 1
    return x * _polynomial(_ERF, x * x / 8 - 1)


def _fit_erf_inv() -> list[float]:
    """erf_inv(x) / x as a polynomial in sqrt(-log(1 - x * x)) / 2 - 1, as far as float32 goes."""

    def ratio(u: float) -> float:
        x = math.sqrt(-math.expm1(-((2 * u + 2) ** 2)))
        return statistics.NormalDist().inv_cdf((1 + x) / 2) / math.sqrt(2) / x

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(ratio), 24)).tolist()


_ERF_INV = _fit_erf_inv()


def _erf_inv(x: _Value) -> _Value:
    inside = x * _polynomial(_ERF_INV, _sqrt(abs(_log(1 - x * x))) / 2 - 1)
    return _where(abs(x).equals(1), x * math.inf, inside)


def _odd(positive: Callable[[_Value], _Value]) -> Callable[[_Value], _Value]:
    """The odd function with a slope of 1 at zero that is `positive` to the right of it."""
    return lambda x: _where(abs(x) < _SMALL, x, _flip(positive(abs(x)), x))


_IN_FLOAT32: dict[str, Callable[..., _Value]] = {
    "cos": lambda x: _sine(x, 1),
    "exp": _exp,
    "sin": lambda x: _sine(x, 0),
}

_IN_FLOAT64: dict[str, Callable[..., _Value]] = {
    "acos": lambda x: _angle(_sqrt(1 - x * x), x),
    "acosh": lambda x: _log(x + _sqrt(x - 1) * _sqrt(x + 1)),
    "asin": lambda x: _flip(_angle(x, _sqrt(1 - x * x)), x),
    "asinh": _odd(lambda x: _log(x + _sqrt(x * x + 1))),
    "atan": lambda x: _flip(_angle(x, x.lift(1)), x),
    "atan2": lambda y, x: _flip(_angle(y, x), y),
    "atanh": _odd(lambda x: -_log((1 - x) / (1 + x)) / 2),
    "cbrt": lambda x: _flip(_exp(_log(abs(x)) / 3), x),
    "cosh": lambda x: (_exp(x) + 1 / _exp(x)) / 2,
    "erf": _erf,
    "erf_inv": _erf_inv,
    "exp2": lambda x: _exp(x * _LN2),
    "expm1": lambda x: _where(abs(x) < _SMALL, x + x * x / 2, _exp(x) - 1),
    "log": _log,
    "log1p": lambda x: _where(abs(x) < _SMALL, x - x * x / 2, _log(1 + x)),
    "pow": _pow,
    "sinh": _odd(lambda x: (_exp(x) - 1 / _exp(x)) / 2),
    "tan": lambda x: _sine(x, 0) / _sine(x, 1),
    "tanh": _odd(lambda x: 1 - 2 / (_exp(2 * x) + 1)),
}
