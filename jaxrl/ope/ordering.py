"""Puts rows in order. Sorting them all costs more than an estimate, and is seldom needed."""

from __future__ import annotations

import jax
import jax.numpy as jnp

Counts = tuple[jax.Array, jax.Array]

_FEW_ROWS = 4096  # which are sorted in less time than a shortcut takes to compile
_ROWS_A_RUN = 32  # on average, or more, for the runs to be sorted in place of the rows


def by_id_and_time(ids: jax.Array, times: jax.Array) -> jax.Array:
    """The rows' numbers by id, and then by time, as long as no pair of those is repeated."""
    places = jnp.arange(len(ids))

    def sort_rows() -> jax.Array:
        return jax.lax.sort((ids, times, places), num_keys=2)[2]

    def sort_runs() -> jax.Array:
        _, runs = count_runs(is_break)
        lengths = jnp.bincount(runs, length=len(ids) // _ROWS_A_RUN)
        starts = jnp.cumsum(lengths) - lengths
        order = jnp.lexsort((times[starts], ids[starts]))
        shifts = starts.at[order].set(jnp.cumsum(lengths[order]) - lengths[order]) - starts
        return jnp.zeros_like(places).at[places + shifts[runs]].set(places, unique_indices=True)

    if len(ids) <= _FEW_ROWS:
        return sort_rows()
    is_same, advance = ids[1:] == ids[:-1], times[1:] - times[:-1]
    is_break = jnp.append(True, ~is_same | (advance != 1))
    is_sorted = jnp.all(jnp.where(is_same, times[1:] > times[:-1], ids[1:] > ids[:-1]))
    way = jnp.where(is_sorted, 0, jnp.where(is_break.sum() <= len(ids) // _ROWS_A_RUN, 1, 2))
    return jax.lax.switch(way, [lambda: places, sort_runs, sort_rows])


def count_runs(is_first: jax.Array) -> Counts:
    """For each row, how many of its run come before it, and how many runs before that run."""

    def in_parallel(is_first: jax.Array) -> Counts:
        places = jnp.arange(len(is_first))
        return places - jax.lax.cummax(jnp.where(is_first, places, 0)), jnp.cumsum(is_first) - 1

    def in_turn(is_first: jax.Array) -> Counts:
        def count(before: Counts, starts: jax.Array) -> tuple[Counts, Counts]:
            counts = jnp.where(starts, 0, before[0] + 1), before[1] + starts
            return counts, counts

        return jax.lax.scan(count, (jnp.zeros((), int), -jnp.ones((), int)), is_first)[1]

    return jax.lax.platform_dependent(is_first, cpu=in_turn, default=in_parallel)
