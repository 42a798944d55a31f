"""Rules for JAX's default random keys, which give the same bits as JAX does.

A key is held as one 64-bit node, so arrays of keys rearrange like any others. Every draw is the
Threefry-2x32 cipher (Salmon and others, 2011) of a counter: its position in the result.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.fuse.graph import Node, Nodes
from jaxrl.fuse.primitives import DType, Rule
from jaxrl.fuse.simplify import Builder, each

_WORD, _PAIR = np.dtype(np.uint32), np.dtype(np.uint64)
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def held_as(dtype: np.dtype) -> Any:
    """The type of the nodes for an array of `dtype`, which differs only for these keys."""
    return _PAIR if str(dtype) == "key<fry>" and jax.threefry_partitionable.value else dtype


def _join(g: Builder, high: Node, low: Node) -> Node:
    return g(
        "or", g("shift_left", g.convert(high, _PAIR), g.const(32, _PAIR)), g.convert(low, _PAIR)
    )


def _halves(g: Builder, pair: Node) -> tuple[Node, Node]:
    high = g("shift_right_logical", pair, g.const(32, _PAIR))
    return g.convert(high, _WORD), g.convert(pair, _WORD)


def _cipher(g: Builder, key: Node, counter: Node) -> tuple[Node, Node]:
    first, second = _halves(g, key)
    keys = first, second, g("xor", g("xor", first, second), g.const(_PARITY, _WORD))
    x, y = first, g("add", counter, second)
    for step in range(1, 6):
        for bits in _ROTATIONS[(step - 1) % 2]:
            x = g("add", x, y)
            left = g("shift_left", y, g.const(bits, _WORD))
            y = g("xor", x, g("or", left, g("shift_right_logical", y, g.const(32 - bits, _WORD))))
        x = g("add", x, keys[step % 3])
        y = g("add", y, g("add", keys[(step + 1) % 3], g.const(step, _WORD)))
    return x, y


def _fold_in(g: Builder, keys: Nodes, data: Nodes, **_: object) -> Nodes:
    return each(lambda key, x: _join(g, *_cipher(g, key, g.convert(x, _WORD))), keys, data)


def _with_counters(g: Builder, keys: Nodes, shape: Sequence[int]) -> tuple[Nodes, Nodes]:
    counters = np.arange(math.prod(shape), dtype=_WORD).reshape(shape)
    return keys.reshape((*keys.shape, *[1] * len(shape))), g.array(counters)


def _bits(g: Builder, keys: Nodes, *, shape: Sequence[int], dtype: DType, **params: Any) -> Any:
    def draw(key: Node, counter: Node) -> Node:
        words = _cipher(g, key, counter)
        return _join(g, *words) if dtype == _PAIR else g.convert(g("xor", *words), dtype)

    bits = each(draw, *_with_counters(g, keys, shape))
    return [bits] if "num_streams" in params else bits  # newer JAX has a result for each stream


def _unwrap(g: Builder, keys: Nodes, **_: object) -> Nodes:
    return np.stack([each(lambda key, i=i: _halves(g, key)[i], keys) for i in (0, 1)], axis=-1)


RULES: dict[str, Rule] = {
    "random_wrap": lambda g, x, **_: each(lambda *words: _join(g, *words), x[..., 0], x[..., 1]),
    "random_unwrap": _unwrap,
    "random_fold_in": _fold_in,
    "random_split": lambda g, keys, shape, **_: _fold_in(g, *_with_counters(g, keys, shape)),
    "random_bits": _bits,
}
