"""Puts rows in order of episode and time. Sorting costs ten estimates, and is seldom needed."""

import jax
import jax.numpy as jnp

from jaxrl.ope.segments import few, row_numbers


def by_id_and_time(ids: jax.Array, times: jax.Array) -> jax.Array:
    """The rows' numbers by id, and then by time, as long as no pair of those is repeated."""
    size = len(ids)

    def sort() -> jax.Array:
        return jax.lax.sort((ids, times, row_numbers(size)), num_keys=2)[2]

    def place() -> jax.Array:
        order = _count(_ranks(ids, times), times)
        return jax.lax.cond(order.max() < size, lambda: order, sort)

    if few(size) == size or not {ids.dtype.kind, times.dtype.kind} <= set("iu"):
        return sort()
    rises = jnp.where(ids[1:] == ids[:-1], times[1:] > times[:-1], ids[1:] > ids[:-1])
    return jax.lax.cond(rises.all(), lambda: row_numbers(size), place)


def _ranks(ids: jax.Array, times: jax.Array) -> jax.Array:
    """Numbers below `len(ids)` that rise with the ids, or `len(ids)` where none was found."""
    size, lowest = len(ids), ids.min()

    def look_up() -> jax.Array:
        # Every id shows among the starts of runs. If those are too many, try the earliest rows.
        is_start = jnp.append(True, ids[1:] != ids[:-1])
        is_start = jnp.where(is_start.sum() <= few(size), is_start, times == times.min())
        known = jnp.sort(ids[jnp.flatnonzero(is_start, size=few(size))])
        ranks = jnp.searchsorted(known, ids, method="scan_unrolled").astype(jnp.uint32)
        return jnp.where(known.at[ranks].get(mode="clip") == ids, ranks, size)

    is_dense = ids.max().astype(float) - lowest.astype(float) < size - 256  # despite rounding
    return jax.lax.cond(is_dense, lambda: (ids - lowest).astype(jnp.uint32), look_up)


def _count(ranks: jax.Array, times: jax.Array) -> jax.Array:
    """A counting sort. Unless each episode's times are consecutive, some place holds no row."""
    size, times = len(ranks), times.astype(int)
    lengths = jnp.zeros(size, int).at[ranks].add(1, mode="drop")
    earliest = jnp.full(size, times.max()).at[ranks].min(times, mode="drop")
    tables = jnp.stack([jnp.cumsum(lengths) - lengths - earliest, earliest + lengths], axis=1)
    shifts, ends = tables.at[ranks].get(mode="clip").T
    places = jnp.where((times < ends) & (ranks < size), times + shifts, size).astype(jnp.uint32)
    return jnp.full(size, size, jnp.uint32).at[places].set(row_numbers(size), mode="drop")
