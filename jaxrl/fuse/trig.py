"""Single-precision sine and cosine as arithmetic, because the C library takes one lane a call."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jaxrl.fuse.graph import INDEX, Node
from jaxrl.fuse.simplify import Builder

_DOUBLE = np.dtype(np.float64)
_LONG = np.dtype(np.int64)
_HALF_PI_HEAD = float(np.float32(math.pi / 2))  # 24 bits, so its multiples are exact
_HALF_PI_TAIL = (math.pi / 2 - _HALF_PI_HEAD) + math.cos(math.pi / 2)
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits of a double

# Taylor series in r * r. Within pi / 4 of zero they are exact to float32.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 5)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(6)]


def sine(g: Builder, x: Node, quarter_turns: int = 0) -> Node:
    """sin(x + quarter_turns * pi / 2) for a float32 `x`: accurate below 1e9, bounded above."""
    r, quadrant = _reduce(g, x)
    square = g("mul", r, r)
    sin = g("add", r, g("mul", g("mul", r, square), _polynomial(g, _SINE, square)))
    cos = _polynomial(g, _COSINE, square)

    quadrant = g("add", quadrant, g.const(quarter_turns, INDEX))
    odd, opposite = (
        g("ne", g("and", quadrant, g.const(bit, INDEX)), g.const(0, INDEX)) for bit in (1, 2)
    )
    value = g.select(odd, cos, sin)
    return g.select(opposite, g("neg", value), value)


def _reduce(g: Builder, x: Node) -> tuple[Node, Node]:
    """(r, k) such that x = r + k * pi / 2, with |r| <= pi / 4."""
    r = g.convert(x, _DOUBLE)
    shifted = g("add", g("mul", r, g.like(r, 2 / math.pi)), g.like(r, _ROUNDER))
    k = g.sub(shifted, g.like(r, _ROUNDER))
    for part in (_HALF_PI_HEAD, _HALF_PI_TAIL):
        r = g.sub(r, g("mul", k, g.like(r, part)))
    r = g("max", g("min", g.convert(r, x.dtype), g.like(x, 1)), g.like(x, -1))
    return r, g.convert(g.bitcast(shifted, _LONG), INDEX)


def _polynomial(g: Builder, coefficients: Sequence[float], x: Node) -> Node:
    total = g.like(x, 0)
    for coefficient in reversed(coefficients):
        total = g("add", g("mul", total, x), g.like(x, coefficient))
    return total
