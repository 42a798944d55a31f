"""Finds the sums and products that equal a constant or an earlier node, however they are written.

Rewriting rules cannot see that a rotation leaves its axis alone, because that rests on
sin^2 + cos^2 = 1, spread over dozens of operations. So each node is evaluated exactly, modulo a
large prime, at two random points where every sine and cosine lie on the unit circle. Polynomials
that agree at both are the same, but for a chance far below that of a hardware fault.
"""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from jaxrl.fuse.graph import Graph, Node

_PRIME = 2**62 - 57

Sample = tuple[int, int, float]
"""A node's residues at the two points, and its constant term: its value if it has no others."""


class Algebra(Graph):
    """A graph that, within `real_numbers(True)`, treats floats as real numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.are_real = False
        self._random = random.Random(0)
        self._samples: dict[Node, Sample] = {}
        self._equals: dict[tuple[np.dtype, int, int], Node] = {}

    @contextmanager
    def real_numbers(self, on: bool) -> Iterator[None]:
        """Turn them off for code that may depend on rounding, on NaN or on the sign of zero."""
        were_real, self.are_real = self.are_real, on
        yield
        self.are_real = were_real

    def is_exact(self, x: Node) -> bool:
        """Whether the laws of arithmetic hold for values like `x`."""
        return self.are_real or x.dtype.kind != "f"

    def node(self, op: str, dtype: np.dtype, *args: Node) -> Node:
        if not (self.are_real and op in ("add", "mul", "neg") and dtype.kind == "f"):
            return super().node(op, dtype, *args)
        (a, b, x), (c, d, y) = self._sample(args[0]), self._sample(args[-1])
        if op == "add":
            first, second, real = (a + c) % _PRIME, (b + d) % _PRIME, x + y
        elif op == "mul":
            first, second, real = a * c % _PRIME, b * d % _PRIME, x * y
        else:
            first, second, real = -a % _PRIME, -b % _PRIME, -x

        if first == second and math.isfinite(real):
            return self.const(real if first else 0, dtype)
        if equal := self._find(dtype, first, second):
            return equal
        opposite = op != "neg" and self._find(dtype, -first % _PRIME, -second % _PRIME)
        node = super().node("neg", dtype, opposite) if opposite else super().node(op, dtype, *args)
        node.is_real = True
        self._note(node, (first, second, real))
        return node

    def put_on_circle(self, angle: Node, sine: Node, cosine: Node) -> None:
        """Records that two nodes are the sine and cosine of `angle`."""
        if sine in self._samples or cosine in self._samples or angle.is_const:
            return
        s, t, _ = self._draw()  # tangents of half the angle
        p, q = pow(1 + s * s, -1, _PRIME), pow(1 + t * t, -1, _PRIME)
        self._note(sine, (2 * s * p % _PRIME, 2 * t * q % _PRIME, 0.0))
        self._note(cosine, ((2 * p - 1) % _PRIME, (2 * q - 1) % _PRIME, 1.0))

    def _find(self, dtype: np.dtype, first: int, second: int) -> Node | None:
        node = self._equals.get((dtype, first, second))
        return node if node and node.region.is_open else None

    def _note(self, node: Node, sample: Sample) -> None:
        self._samples[node] = sample
        self._equals[node.dtype, sample[0], sample[1]] = node

    def _sample(self, node: Node) -> Sample:
        if node not in self._samples:
            if node.is_const and np.isfinite(node.value):
                numerator, denominator = float(node.value).as_integer_ratio()
                residue = numerator * pow(denominator, -1, _PRIME) % _PRIME
                self._samples[node] = residue, residue, float(node.value)
            else:
                self._note(node, self._draw())
        return self._samples[node]

    def _draw(self) -> Sample:
        return self._random.randrange(_PRIME), self._random.randrange(_PRIME), 0.0
