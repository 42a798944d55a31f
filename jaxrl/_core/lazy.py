"""Conditionals that stay lazy under `vmap`.

`lax.cond` under `vmap` runs both branches for every example. A reset may cost hundreds of
steps, so that would be ruinous.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxrl._core import derivatives, devices, trees
from jaxrl._core.types import PyTree

Result = TypeVar("Result")

_LANES = 16  # in a core's vector
_MOST_GROUPS = 128
_MOST_GROUPS_AHEAD = 16  # no place in these is wasted, and each costs a sort


def where_needed(
    needed: jax.Array, compute: Callable[..., Result], args: tuple[PyTree, ...], otherwise: Result
) -> Result:
    """`compute(*args)` if `needed`, else `otherwise`. `compute` must not close over tracers.

    Under `vmap`, only the examples that need it are computed, a group at a time. Derivatives
    are exact, but one with respect to `args` computes every example.
    """

    def lazy(needed: jax.Array, args: PyTree, otherwise: PyTree) -> PyTree:
        return _by_urgency(needed, compute, args, otherwise)

    def eager(needed: jax.Array, args: PyTree, otherwise: PyTree) -> PyTree:
        return trees.select(needed, compute(*args), otherwise)

    def derivative(primals: PyTree, tangents: PyTree) -> PyTree:
        if derivatives.all_zero(tangents[1]):
            return differentiable(*primals), derivatives.zero_if(primals[0], tangents[2])
        return differentiable(*primals), derivatives.jvp(eager, primals, tangents)[1]

    differentiable = jax.custom_jvp(lazy)
    differentiable.defjvp(derivative, symbolic_zeros=True)
    return differentiable(needed, args, otherwise)


class Memo(NamedTuple):
    """A result, and the checksum of the arguments that gave it."""

    result: PyTree
    checksum: jax.Array

    @classmethod
    def empty(cls, like: PyTree) -> Memo:
        return cls(like, trees.checksum(()))


def where_needed_ahead(
    needed: jax.Array,
    compute: Callable[..., Result],
    args: tuple[PyTree, ...],
    otherwise: Result,
    memo: Memo,
    progress: jax.Array,
) -> tuple[Result, Memo]:
    """`where_needed`, for when the examples' turns come a few at a time.

    The spare places in a group go to those with the most `progress`, a count. They keep the
    result in their `memo`, and use it when their turn comes if their `args` are still the same.
    """

    def memorise(*args: PyTree) -> Memo:
        return Memo(compute(*args), trees.checksum(args))

    fixed, memo = jax.lax.stop_gradient((args, memo))
    is_ready = (memo.checksum == trees.checksum(fixed)).all()
    urgency = jnp.where(needed, 1, (progress.astype(jnp.float32) + 1) / 2.0**32) * ~is_ready
    memo = _by_urgency(urgency, memorise, fixed, memo)

    def derivative(primals: PyTree, tangents: PyTree) -> PyTree:
        return primals[0], derivatives.jvp(compute, primals[1], tangents[1])[1]

    recall = jax.custom_jvp(lambda result, args: result)
    recall.defjvp(derivative, symbolic_zeros=True)
    return where_needed(needed, recall, (memo.result, args), otherwise), memo


def _by_urgency(
    urgency: jax.Array, compute: Callable[..., Result], args: PyTree, otherwise: Result
) -> Result:
    """`compute(*args)` if `urgency` is 1, `otherwise` if it is 0, and either of them in between."""

    @jax.custom_batching.custom_vmap
    def branch(urgency: jax.Array, args: PyTree, otherwise: PyTree) -> PyTree:
        return jax.lax.cond(urgency == 1, lambda: compute(*args), lambda: otherwise)

    @branch.def_vmap
    def in_groups(
        size: int, batched: PyTree, urgency: jax.Array, args: PyTree, otherwise: PyTree
    ) -> PyTree:
        def spread(is_batched: bool, x: jax.Array) -> jax.Array:
            return x if is_batched else jnp.broadcast_to(x, (size, *x.shape))

        pending = jax.tree.map(spread, (batched[0], batched[2]), (urgency, otherwise))
        result = _compute_pending(compute, args, batched[1], *pending)
        return result, jax.tree.map(lambda _: True, result)

    return branch(urgency, args, otherwise)


def _compute_pending(
    compute: Callable[..., PyTree],
    args: PyTree,
    batched: PyTree,
    urgency: jax.Array,
    results: PyTree,
) -> PyTree:
    size = group = len(urgency)
    if size == 0:
        return results
    if devices.platform() == "cpu":  # elsewhere, idle lanes are free and passes are not
        full = _LANES * devices.usable_cores()
        most = _MOST_GROUPS if urgency.dtype == bool else _MOST_GROUPS_AHEAD
        group = min(size, full * -(-size // (full * most)))
    axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)

    def compute_group(carry: tuple[jax.Array, PyTree]) -> tuple[jax.Array, PyTree]:
        urgency, results = carry
        rows = _most_urgent(urgency, group)
        sources = jnp.where(rows < size, rows, rows[0])
        picked = jax.tree.map(lambda is_batched, x: x[sources] if is_batched else x, batched, args)
        fresh = jax.vmap(compute, axes, axis_size=group)(*picked)
        results = jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), results, fresh)
        return urgency.at[rows].set(False, mode="drop"), results

    start = urgency, results
    return jax.lax.while_loop(lambda carry: (carry[0] == 1).any(), compute_group, start)[1]


def _most_urgent(urgency: jax.Array, count: int) -> jax.Array:
    """That many rows. If too few have any urgency, the rest are out of bounds."""
    if urgency.dtype == bool:  # no need to sort
        return jnp.nonzero(urgency, size=count, fill_value=len(urgency))[0]
    levels, rows = jax.lax.top_k(urgency, count)
    return jnp.where(levels > 0, rows, len(urgency))
