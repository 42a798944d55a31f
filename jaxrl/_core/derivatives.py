"""Tools for custom derivatives whose tangents may be symbolic zeros."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

from jaxrl._core.types import PyTree

Result = TypeVar("Result")


def without_derivative_on_failure(
    function: Callable[..., tuple[Result, jax.Array]], *args: PyTree
) -> tuple[Result, jax.Array]:
    """`function(*args)`, which is a result and whether it failed.

    A failure sends no gradient back to `args`. Masking the result is not enough for that,
    because a zero cotangent times an infinite Jacobian is NaN.
    """

    def tied(*args: PyTree) -> tuple[Result, jax.Array]:
        # `vmap` needs the function and its derivative to agree on which results are batched.
        result, failed = function(*args)
        return jax.tree.map(lambda x: jnp.where(failed, x, x), result), failed

    def derivative(primals: PyTree, tangents: PyTree) -> PyTree:
        _, failed = function(*primals)
        tangents = jax.tree.map(lambda t: t if _is_zero(t) else zero_if(failed, t), tangents)
        return jvp(tied, primals, tangents)

    guarded = jax.custom_jvp(tied)
    guarded.defjvp(derivative, symbolic_zeros=True)
    return guarded(*args)


def jvp(function: Callable[..., PyTree], primals: PyTree, tangents: PyTree) -> PyTree:
    """`jax.jvp` with respect to only those leaves that have a tangent."""
    return _push_forward(_without_conds(function, *primals), primals, _moving(tangents))


def sequential_vmap(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, which `vmap` calls for one example at a time, as it does its derivative.

    Reverse mode cannot tell the values of JAX's own from its tangents, and fails too early to
    say which operation lacks a transpose.
    """
    in_turn = jax.custom_batching.sequential_vmap(function)
    pushed = jax.custom_batching.sequential_vmap(lambda *xs: _push_forward(function, *xs)[1])
    parted = jax.custom_jvp(lambda *args: in_turn(*args))
    parted.defjvp(lambda xs, ts: (parted(*xs), pushed(xs, _moving(ts))), symbolic_zeros=True)
    return parted


def _moving(tangents: PyTree) -> dict[int, jax.Array]:
    return {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if not _is_zero(t)}


def _push_forward(
    function: Callable[..., PyTree], primals: PyTree, moving: dict[int, jax.Array]
) -> PyTree:
    leaves, tree = jax.tree.flatten(primals)

    def of_moving(values: dict[int, PyTree]) -> PyTree:
        return function(*jax.tree.unflatten(tree, [values.get(i, x) for i, x in enumerate(leaves)]))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))


def _without_conds(function: Callable[..., PyTree], *args: PyTree) -> Callable[..., PyTree]:
    """`function`, with each `lax.cond` on these arguments as the select that `vmap` makes of it.

    If `vmap` only meets one inside a custom derivative, it puts `stop_gradient` on the tangents,
    and reverse mode cannot transpose that.
    """

    def has_cond(jaxpr: core.Jaxpr) -> bool:
        is_here = any(eqn.primitive is jax.lax.cond_p for eqn in jaxpr.eqns)
        return is_here or any(map(has_cond, core.subjaxprs(jaxpr)))

    def as_a_batch_of_one(*args: PyTree) -> PyTree:
        results = jax.vmap(function)(*jax.tree.map(lambda x: jnp.asarray(x)[None], args))
        return jax.tree.map(lambda x: x[0], results)

    return as_a_batch_of_one if has_cond(jax.make_jaxpr(function)(*args).jaxpr) else function


def all_zero(tangents: PyTree) -> bool:
    return all(map(_is_zero, jax.tree.leaves(tangents)))


def zero_if(condition: jax.Array, tangents: PyTree) -> PyTree:
    def mask(tangent: PyTree) -> PyTree:
        if tangent.dtype == jax.dtypes.float0:
            return np.zeros(tangent.shape, jax.dtypes.float0)
        if isinstance(tangent, SymbolicZero):
            return jnp.zeros(tangent.shape, tangent.dtype)
        return jnp.where(condition, 0, tangent)

    return jax.tree.map(mask, tangents)


def _is_zero(tangent: PyTree) -> bool:
    return isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0
