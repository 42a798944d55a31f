"""A conditional that stays lazy under `vmap`, and a guard for derivatives.

`lax.cond` under `vmap` runs both branches for every example. A reset may cost hundreds of
steps, so that would be ruinous.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxrl import devices, trees

Result = TypeVar("Result")

_SMALLEST_GROUP = 32  # enough to fill the vector lanes of two cores
_MOST_GROUPS = 128


def where_needed(
    needed: jax.Array, compute: Callable[..., Result], args: tuple[Any, ...], otherwise: Result
) -> Result:
    """`compute(*args)` if `needed`, else `otherwise`. `compute` must not close over tracers.

    Under `vmap`, only the examples that need it are computed, a group at a time. Derivatives
    are exact, but one with respect to `args` computes every example.
    """

    def branch(needed: jax.Array, args: Any, otherwise: Any) -> Any:
        return jax.lax.cond(needed, lambda: compute(*args), lambda: otherwise)

    lazy = jax.custom_batching.custom_vmap(branch)

    @lazy.def_vmap
    def in_groups(size: int, batched: Any, needed: jax.Array, args: Any, otherwise: Any) -> Any:
        def spread(is_batched: bool, x: jax.Array) -> jax.Array:
            return x if is_batched else jnp.broadcast_to(x, (size, *x.shape))

        pending = jax.tree.map(spread, (batched[0], batched[2]), (needed, otherwise))
        result = _compute_pending(compute, args, batched[1], *pending)
        return result, jax.tree.map(lambda _: True, result)

    def eager(needed: jax.Array, args: Any, otherwise: Any) -> Any:
        return trees.select(needed, compute(*args), otherwise)

    def derivative(primals: Any, tangents: Any) -> Any:
        if all(map(_is_zero, jax.tree.leaves(tangents[1]))):
            return lazy(*primals), jax.tree.map(lambda t: _zero_if(primals[0], t), tangents[2])
        return lazy(*primals), _jvp(eager, primals, tangents)[1]

    differentiable = jax.custom_jvp(lambda *operands: lazy(*operands))
    differentiable.defjvp(derivative, symbolic_zeros=True)
    return differentiable(needed, args, otherwise)


def _compute_pending(
    compute: Callable[..., Any], args: Any, batched: Any, needed: jax.Array, results: Any
) -> Any:
    size = group = len(needed)
    if size == 0:
        return results
    if devices.platform() == "cpu":  # elsewhere, idle lanes are free and passes are not
        group = min(size, _SMALLEST_GROUP * -(-size // (_SMALLEST_GROUP * _MOST_GROUPS)))
    axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)

    def compute_group(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        pending, results = carry
        (rows,) = jnp.nonzero(pending, size=group, fill_value=size)
        sources = jnp.where(rows < size, rows, rows[0])
        picked = jax.tree.map(lambda is_batched, x: x[sources] if is_batched else x, batched, args)
        fresh = jax.vmap(compute, axes, axis_size=group)(*picked)
        results = jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), results, fresh)
        return pending.at[rows].set(False, mode="drop"), results

    return jax.lax.while_loop(lambda carry: carry[0].any(), compute_group, (needed, results))[1]


def without_derivative_on_failure(
    function: Callable[..., tuple[Result, jax.Array]], *args: Any
) -> tuple[Result, jax.Array]:
    """`function(*args)`, which is a result and whether it failed.

    A failure sends no gradient back to `args`. Masking the result is not enough for that,
    because a zero cotangent times an infinite Jacobian is NaN.
    """

    def tied(*args: Any) -> tuple[Result, jax.Array]:
        # `vmap` needs the function and its derivative to agree on which results are batched.
        result, failed = function(*args)
        return jax.tree.map(lambda x: jnp.where(failed, x, x), result), failed

    def derivative(primals: Any, tangents: Any) -> Any:
        _, failed = function(*primals)
        tangents = jax.tree.map(lambda t: t if _is_zero(t) else _zero_if(failed, t), tangents)
        return _jvp(tied, primals, tangents)

    guarded = jax.custom_jvp(tied)
    guarded.defjvp(derivative, symbolic_zeros=True)
    return guarded(*args)


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0


def _zero_if(condition: jax.Array, tangent: Any) -> Any:
    if tangent.dtype == jax.dtypes.float0:
        return np.zeros(tangent.shape, jax.dtypes.float0)
    if isinstance(tangent, SymbolicZero):
        return jnp.zeros(tangent.shape, tangent.dtype)
    return jnp.where(condition, 0, tangent)


def _jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp` with respect to only those leaves that have a tangent."""
    leaves, tree = jax.tree.flatten(primals)
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if not _is_zero(t)}

    def of_moving(values: dict[int, Any]) -> Any:
        return function(*jax.tree.unflatten(tree, [values.get(i, x) for i, x in enumerate(leaves)]))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))
