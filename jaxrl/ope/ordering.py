"""Puts rows in order. Sorting them all costs more than an estimate, and is seldom needed."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from jaxrl.ope import segments


def by_id_and_time(ids: jax.Array, times: jax.Array) -> jax.Array:
    """The rows' numbers by id, and then by time, as long as no pair of those is repeated."""
    size = len(ids)

    def sort_rows() -> jax.Array:
        return jax.lax.sort((ids, times, row_numbers(size)), num_keys=2)[2]

    def sort_runs(is_break: jax.Array) -> jax.Array:
        places, (_, runs) = jnp.arange(size), segments.count(is_break)
        lengths = jnp.bincount(runs, length=segments.few(size))
        starts = jnp.cumsum(lengths) - lengths
        order = jnp.lexsort((times[starts], ids[starts]))
        shifts = starts.at[order].set(jnp.cumsum(lengths[order]) - lengths[order]) - starts
        numbers = row_numbers(size)
        return numbers.at[places + shifts[runs]].set(numbers, unique_indices=True)

    def sort() -> jax.Array:
        is_break = jnp.append(True, (ids[1:] != ids[:-1]) | (times[1:] - times[:-1] != 1))
        has_few = is_break.sum() <= segments.few(size)
        return jax.lax.cond(has_few, lambda: sort_runs(is_break), sort_rows)

    if segments.few(size) == size:
        return sort_rows()
    rises = jnp.where(ids[1:] == ids[:-1], times[1:] > times[:-1], ids[1:] > ids[:-1])
    return jax.lax.cond(rises.all(), lambda: row_numbers(size), sort)


def row_numbers(size: int) -> jax.Array:
    """Unsigned, which spares indexing a pass that looks for negative ones."""
    return jnp.arange(size, dtype=jnp.uint32)
