"""Counts and sums rows in consecutive segments, whose number is not static.

A CPU is fastest going through the rows in turn, and an accelerator taking them all at once.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Counts = tuple[jax.Array, jax.Array]
Result = TypeVar("Result")
_Combine = Callable[[jax.Array, jax.Array], jax.Array]

_SMALL = 4096  # rows, which take less time than a shortcut takes to compile
_MOST_LANE_BITS = 10


def few(size: int) -> int:
    """How many episodes, or steps in one, logs of `size` rows usually have at most."""
    return size if size <= _SMALL else size // 32


def with_room(needed: jax.Array, size: int, function: Callable[[int], Result]) -> Result:
    """`function(room)`, for a static `room` between `needed` and `size` that is usually small."""
    if few(size) == size:
        return function(size)
    return jax.lax.cond(needed <= few(size), lambda: function(few(size)), lambda: function(size))


def count(is_first: jax.Array) -> Counts:
    """For each row, how many of its segment come before it, and how many segments before that."""

    def at_once(is_first: jax.Array) -> Counts:
        places = jnp.arange(len(is_first))
        return places - jax.lax.cummax(jnp.where(is_first, places, 0)), jnp.cumsum(is_first) - 1

    def in_turn(is_first: jax.Array) -> Counts:
        def advance(before: Counts, starts: jax.Array) -> tuple[Counts, Counts]:
            counts = jnp.where(starts, 0, before[0] + 1), before[1] + starts
            return counts, counts

        return jax.lax.scan(advance, (jnp.zeros((), int), -jnp.ones((), int)), is_first)[1]

    return jax.lax.platform_dependent(is_first, cpu=in_turn, default=at_once)


def cumsum(x: jax.Array, behind: jax.Array) -> jax.Array:
    """The sum of each item and the `behind` before it, which start a segment."""

    def at_once(x: jax.Array, behind: jax.Array) -> jax.Array:
        return accumulate(jnp.add, x, behind, behind.max())

    def in_turn(x: jax.Array, behind: jax.Array) -> jax.Array:
        def add(total: jax.Array, row: Counts) -> Counts:
            total = row[0] + jnp.where(row[1] > 0, total, 0)
            return total, total

        return jax.lax.scan(add, jnp.zeros((), x.dtype), (x, behind))[1]

    return jax.lax.platform_dependent(x, behind, cpu=in_turn, default=at_once)


def accumulate(combine: _Combine, x: jax.Array, behind: jax.Array, reach: ArrayLike) -> jax.Array:
    """Combines each item of the last axis with the `behind` before it, of which `reach` matter.

    Each pass doubles the span. Unlike `associative_scan`, that compiles one body for all passes.
    """
    places = jnp.arange(x.shape[-1])

    def widen(x: jax.Array, span: jax.Array) -> jax.Array:
        return jnp.where(behind >= span, combine(x[..., jnp.maximum(places - span, 0)], x), x)

    def one_pass(x: jax.Array, span: jax.Array) -> tuple[jax.Array, None]:
        return jax.lax.cond(span <= reach, widen, lambda x, _: x, x, span), None

    return jax.lax.scan(one_pass, x, 2 ** jnp.arange((len(places) - 1).bit_length()))[0]


def totals(x: jax.Array, ids: jax.Array, size: int) -> jax.Array:
    """`segment_sum`, in two levels. A million floats, added in turn, can be off by a percent."""
    if len(x) <= _SMALL:
        return jax.ops.segment_sum(x, ids, size)
    room = size // (ids.max(where=ids < size, initial=0) + 1)
    bits = jnp.minimum(jnp.log2(room).astype(int), _MOST_LANE_BITS)
    cells = jnp.where(ids < size, (ids << bits) + (jnp.arange(len(x)) & (1 << bits) - 1), size)
    return jax.ops.segment_sum(jax.ops.segment_sum(x, cells, size), jnp.arange(size) >> bits, size)


def row_numbers(size: int) -> jax.Array:
    """Unsigned, which spares indexing a pass that looks for negative ones."""
    return jnp.arange(size, dtype=jnp.uint32)


def changes(x: jax.Array) -> jax.Array:
    """Whether each item differs from the one before. The first does."""
    return jnp.append(True, x[1:] != x[:-1])
