"""SOAP (Vyas et al., 2024): Adam, in the eigenvectors of each weight matrix's gradients.

A small network's gradients are strongly correlated. Rotating that away costs a quarter more for
each step, and gets much further with it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._core.types import Params, PyTree

_MOMENTUM_RATE, _SQUARE_RATE, _EPSILON = 0.1, 0.01, 1e-8  # Adam's
_COVARIANCE_DECAY = 0.95  # at each `descend`
_COVARIANCE_STRIDE = 8  # every so many gradients count towards it
_ROTATE_EVERY = 256  # steps
_WIDEST = 512  # a wider side of a matrix is not rotated


class Side(NamedTuple):
    """For the rows or the columns of a matrix. Both arrays are [size, size]."""

    covariance: jax.Array
    basis: jax.Array


class Moments(NamedTuple):
    """Adam's, of one array's gradients, in the bases of its sides."""

    mean: jax.Array
    square: jax.Array


Sides = tuple[Side | None, Side | None]


class SoapState(NamedTuple):
    """The lists have an item for each leaf of the weights."""

    count: jax.Array  # type: ignore[assignment]
    moments: list[Moments]
    sides: list[Sides]


def init(params: Params) -> SoapState:
    def side(x: jax.Array, axis: int) -> Side | None:
        if x.ndim != 2 or not 1 < (size := x.shape[axis]) <= _WIDEST:
            return None
        return Side(jnp.zeros((size, size), x.dtype), jnp.eye(size, dtype=x.dtype))

    leaves = jax.tree.leaves(params)
    moments = [Moments(jnp.zeros_like(x), jnp.zeros_like(x)) for x in leaves]
    return SoapState(jnp.zeros(()), moments, [(side(x, 0), side(x, 1)) for x in leaves])


def descend(
    loss: Callable[[Params, PyTree], tuple[jax.Array, PyTree]],
    params: Params,
    state: SoapState,
    minibatches: PyTree,
    learning_rate: ArrayLike,
) -> tuple[Params, SoapState, PyTree]:
    """Takes a step on each of `minibatches` [steps, ...], and then updates the bases.

    Returns:
      The weights, the state, and the mean of what `loss` gives beside its value.
    """
    like_params = functools.partial(jax.tree.unflatten, jax.tree.structure(params))

    def step(carry: PyTree, minibatch: PyTree) -> tuple[PyTree, PyTree]:
        count, weights, moments = carry
        gradients, extra = jax.grad(loss, has_aux=True)(like_params(weights), minibatch)
        gradients, count = jax.tree.leaves(gradients), count + 1
        moments = list(map(_accumulate, moments, state.sides, gradients))
        rate = learning_rate * jnp.sqrt(1 - (1 - _SQUARE_RATE) ** count)
        parts = zip(weights, map(_direction, moments, state.sides), strict=True)
        weights = [x - (rate * direction).astype(x.dtype) for x, direction in parts]
        return (count, weights, moments), (gradients, extra)

    start = state.count, jax.tree.leaves(params), state.moments
    (count, leaves, moments), (gradients, extra) = jax.lax.scan(step, start, minibatches)
    sides = list(map(_observe, state.sides, gradients))
    is_due = (count // _ROTATE_EVERY > state.count // _ROTATE_EVERY) | (state.count == 0)
    state = jax.lax.cond(is_due, _rotate, lambda x: x, SoapState(count, moments, sides))
    return like_params(leaves), state, jax.tree.map(jnp.mean, extra)


def _accumulate(moments: Moments, sides: Sides, gradient: jax.Array) -> Moments:
    rows, columns = sides
    gradient = rows.basis.T @ gradient if rows else gradient
    gradient = gradient @ columns.basis if columns else gradient
    return Moments(
        moments.mean + _MOMENTUM_RATE * (gradient - moments.mean),
        moments.square + _SQUARE_RATE * (gradient**2 - moments.square),
    )


def _direction(moments: Moments, sides: Sides) -> jax.Array:
    rows, columns = sides
    direction = moments.mean / (jnp.sqrt(moments.square) + _EPSILON)
    direction = rows.basis @ direction if rows else direction
    return direction @ columns.basis.T if columns else direction


def _observe(sides: Sides, gradients: jax.Array) -> Sides:
    def add(side: Side | None, product: str) -> Side | None:
        if side is None:
            return None
        some = gradients[::_COVARIANCE_STRIDE]
        covariance = _COVARIANCE_DECAY * side.covariance + jnp.einsum(product, some, some)
        return side._replace(covariance=covariance)

    return add(sides[0], "sij,skj->ik"), add(sides[1], "sji,sjk->ik")


def _rotate(state: SoapState) -> SoapState:
    """To the eigenvectors of the covariances as they now are. The moments turn with them."""
    moments, sides = [], []
    for (mean, square), (rows, columns) in zip(state.moments, state.sides, strict=True):
        if rows:
            turn, rows = _turn(rows)
            mean, square = turn.T @ mean, turn.T**2 @ square
        if columns:
            turn, columns = _turn(columns)
            mean, square = mean @ turn, square @ turn**2
        moments.append(Moments(mean, square))
        sides.append((rows, columns))
    return SoapState(state.count, moments, sides)


def _turn(side: Side) -> tuple[jax.Array, Side]:
    basis = _eigenvectors(side.covariance)
    return side.basis.T @ basis, side._replace(basis=basis)


@jax.custom_batching.sequential_vmap  # batches of LAPACK calls can deadlock XLA's threads
def _eigenvectors(covariance: jax.Array) -> jax.Array:
    scaled = covariance / jnp.maximum(jnp.trace(covariance), jnp.finfo(covariance.dtype).tiny)
    return jnp.linalg.eigh(scaled.astype(float))[1].astype(covariance.dtype)
