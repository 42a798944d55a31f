"""Single-precision sine and cosine as arithmetic, for an angle of any size."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from jaxrl.fuse.graph import INDEX, Node
from jaxrl.fuse.simplify import Builder

_DOUBLE = np.dtype(np.float64)
_NEAR = 400  # radians: fewer than 2 ** 8 quarter turns

# Taylor series in r * r. Within pi / 4 of zero they are exact to float32.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 5)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(6)]


def _split(number: Fraction, bits: int, count: int) -> list[float]:
    """`number` as a sum of `count` parts, all but the last of which have at most `bits` bits."""
    parts = []
    for scale in (2 ** (bits * place) for place in range(1, count)):
        parts.append(round(number * scale) / scale)
        number -= Fraction(parts[-1])
    return [*parts, float(number)]


_PI = Fraction(sum(Fraction(2 ** (k + 1), (2 * k + 1) * math.comb(2 * k, k)) for k in range(200)))
_QUARTER_TURN = _split(_PI / 2, 15, 4)  # exact in float32 when multiplied by up to 2 ** 8
_TURNS_PER_RADIAN = _split(1 / (2 * _PI), 28, 6)  # exact in float64 when multiplied by a float32


def sine(g: Builder, x: Node, quarter_turns: int = 0) -> Node:
    """sin(x + quarter_turns * pi / 2) for an `x`, of either width, that float32 can hold."""
    r, quadrant = _reduce(g, x)
    square = g("mul", r, r)
    sin = g("add", r, g("mul", g("mul", r, square), polynomial(g, _SINE, square)))
    cos = polynomial(g, _COSINE, square)

    quadrant = g("add", quadrant, g.const(quarter_turns, INDEX))
    odd, opposite = (
        g("ne", g("and", quadrant, g.const(bit, INDEX)), g.const(0, INDEX)) for bit in (1, 2)
    )
    value = g.select(odd, cos, sin)
    return g.select(opposite, g("neg", value), value)


def _reduce(g: Builder, x: Node) -> tuple[Node, Node]:
    """(r, k) such that x = r + k * pi / 2 up to whole turns, with |r| <= pi / 4."""
    far = _reduce_any(g, x)
    if x.dtype == _DOUBLE:
        return far
    whole, quadrant = _round(g, g("mul", x, g.like(x, 2 / math.pi)))
    r = x
    for part in _QUARTER_TURN:
        r = g.sub(r, g("mul", whole, g.like(x, part)))
    is_far = g("lt", g.like(x, _NEAR), g("abs", x))
    return g.select(is_far, far[0], r), g.select(is_far, far[1], quadrant)


def _reduce_any(g: Builder, x: Node) -> tuple[Node, Node]:
    wide = g.convert(x, _DOUBLE)
    turns = g.like(wide, 0)
    for part in _TURNS_PER_RADIAN:
        # Whole turns are dropped as they arise, which frees the bits for the next part.
        turns = g("add", g.sub(turns, g("rint", turns)), g("mul", wide, g.like(wide, part)))
    quarters = g("mul", turns, g.like(wide, 4))
    whole, quadrant = _round(g, quarters)
    r = g("mul", g.sub(quarters, whole), g.like(wide, math.pi / 2))
    return g.convert(r, x.dtype), quadrant


def _round(g: Builder, x: Node) -> tuple[Node, Node]:
    """The nearest whole number, and an integer with the same low bits."""
    rounder = g.like(x, 1.5 * 2 ** np.finfo(x.dtype).nmant)  # a sum with this has no fraction
    shifted = g("add", x, rounder)
    bits = g.bitcast(shifted, np.dtype(f"i{x.dtype.itemsize}"))
    return g.sub(shifted, rounder), g.convert(bits, INDEX)


def polynomial(g: Builder, coefficients: Sequence[float], x: Node) -> Node:
    """The sum of `coefficients[k] * x ** k`."""
    total = g.like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = g("add", g("mul", total, x), g.like(x, coefficient))
    return total
