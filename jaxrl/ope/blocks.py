"""Runs a network over many rows, a block at a time.

A block's activations stay in a CPU's cache, and memory never holds those of every row.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl._core import devices
from jaxrl._core.types import PyTree

_CPU_BLOCK, _ACCELERATOR_BLOCK = 4096, 65536


def each(function: Callable[..., PyTree], *columns: PyTree) -> PyTree:
    """`jax.vmap(function)(*columns)`."""
    size = len(jax.tree.leaves(columns)[0])
    block = _block(size)

    def run(number: jax.Array, results: PyTree) -> PyTree:
        start = jnp.minimum(number * block, size - block)  # the last overlaps the one before
        rows = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, block), columns)
        put = jax.lax.dynamic_update_slice_in_dim
        # Always true. Fused into `put`, the function would lose its vector instructions on a CPU.
        skip = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(block, *x.shape[1:])), blank)
        parts = jax.lax.cond(start >= 0, jax.vmap(function), lambda *_: skip, *rows)
        return jax.tree.map(lambda x, part: put(x, part, start, 0), results, parts)

    if block == size:
        return jax.vmap(function)(*columns)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(function), *columns))
    return jax.lax.fori_loop(0, -(-size // block), run, blank)


def where(wanted: jax.Array, function: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """`function(row)` for the numbers of the `wanted` rows, and 0 for the others."""
    size = len(wanted)
    block = _block(size)
    (rows,) = jnp.nonzero(wanted, size=size + -size % block, fill_value=size)

    def run(numbers: jax.Array) -> jax.Array:
        inside, skip = jnp.minimum(numbers, size - 1), lambda _: jnp.zeros(block)
        return jax.lax.cond(numbers[0] < size, jax.vmap(function), skip, inside)

    values = jax.lax.map(run, rows.reshape(-1, block))
    return jnp.zeros(size).at[rows].set(values.ravel(), mode="drop")


def _block(size: int) -> int:
    return min(size, _CPU_BLOCK if devices.platform() == "cpu" else _ACCELERATOR_BLOCK)
