"""Single-precision sine and cosine as arithmetic, for an angle of any size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from jaxrl.fuse.graph import INDEX, Node
from jaxrl.fuse.simplify import Builder

_DOUBLE = np.dtype(np.float64)
_LONG = np.dtype(np.int64)
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits of a double

# Taylor series in r * r. Within pi / 4 of zero they are exact to float32.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 5)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(6)]


def _turns_per_radian() -> list[float]:
    """1 / (2 * pi) to 190 bits, as a sum. Any part but the last times a float32 is exact."""
    pi = sum(Fraction(2 ** (k + 1), (2 * k + 1) * math.comb(2 * k, k)) for k in range(200))
    rest, parts = Fraction(1, 2) / pi, []
    for bits in range(28, 141, 28):
        parts.append(round(rest * 2**bits) / 2**bits)
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


_TURNS_PER_RADIAN = _turns_per_radian()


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
    wide = g.convert(x, _DOUBLE)
    turns = g.like(wide, 0)
    for part in _TURNS_PER_RADIAN:
        # Whole turns are dropped as they arise, which frees the bits for the next part.
        turns = g("add", g.sub(turns, g("rint", turns)), g("mul", wide, g.like(wide, part)))
    quarters = g("mul", turns, g.like(wide, 4))
    shifted = g("add", quarters, g.like(wide, _ROUNDER))
    rest = g.sub(quarters, g.sub(shifted, g.like(wide, _ROUNDER)))
    r = g.convert(g("mul", rest, g.like(wide, math.pi / 2)), x.dtype)
    return r, g.convert(g.bitcast(shifted, _LONG), INDEX)


def polynomial(g: Builder, coefficients: Sequence[float], x: Node) -> Node:
    """The sum of `coefficients[k] * x ** k`."""
    total = g.like(x, 0)
    for coefficient in reversed(coefficients):
        total = g("add", g("mul", total, x), g.like(x, coefficient))
    return total
