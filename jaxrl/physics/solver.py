"""Newton's method for MuJoCo's constraint problem, when every row is an inequality or equality.

The acceleration `a` minimises

    (a' M a) / 2 - a' f + sum of (D r^2) / 2 over the active rows,    r = J a - aref,

where an inequality is active if r < 0. That is piecewise quadratic, so a Newton step that
leaves the active rows as they were has landed on the minimum. Stopping there needs no
tolerance, which float32 could not meet, and after a warm start it usually takes one step.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_MOST_STEPS = 50
_MOST_PROBES = 20
_FLAT_ENOUGH = 0.01  # the line search ends when the slope has fallen to this share of the first


class Problem(NamedTuple):
    mass: jax.Array  # M, (nv, nv)
    force: jax.Array  # f, (nv,)
    jacobian: jax.Array  # J, (rows, nv)
    stiffness: jax.Array  # D, (rows,)
    reference: jax.Array  # aref, (rows,)
    is_equality: jax.Array  # (rows,)

    def residual(self, acceleration: jax.Array) -> jax.Array:
        return self.jacobian @ acceleration - self.reference

    def active(self, residual: jax.Array) -> jax.Array:
        return self.is_equality | (residual < 0)

    def weights(self, residual: jax.Array) -> jax.Array:
        return jnp.where(self.active(residual), self.stiffness, 0)


@jax.custom_jvp
def solve(problem: Problem, guess: jax.Array) -> jax.Array:
    """The minimising acceleration, (nv,), found from `guess`."""
    rounding = (16 * jnp.finfo(guess.dtype).eps) ** 2

    def improve(carry: Any) -> Any:
        acceleration, steps, _ = carry
        residual = problem.residual(acceleration)
        direction, slope = _newton_step(problem, acceleration)
        change = problem.jacobian @ direction
        crosses = (problem.active(residual + change) != problem.active(residual)).any()
        # A row on its threshold could switch for ever, over a step that is lost in rounding.
        crosses &= -slope > rounding * (acceleration @ problem.mass @ acceleration)
        length = _line_search(problem, residual, change, slope, crosses)
        return acceleration + length * direction, steps + 1, crosses & (steps < _MOST_STEPS)

    start = (guess, jnp.int32(1), jnp.array(True))
    return jax.lax.while_loop(lambda carry: carry[2], improve, start)[0]


@solve.defjvp
def _solve_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """At the minimum, a Newton step is zero, and its derivative is that of the minimum."""
    minimum = solve(*primals)
    _, tangent = jax.jvp(lambda p: _newton_step(p, minimum)[0], primals[:1], tangents[:1])
    return minimum, tangent


def solve_positive(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solves a positive definite system from the last row up, so a tree's zeros stay zeros."""
    factor = jax.lax.linalg.cholesky(matrix[::-1, ::-1], symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector[::-1])[::-1]


def _newton_step(problem: Problem, acceleration: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The step, and the slope of the cost along it."""
    residual = problem.residual(acceleration)
    weighted = problem.jacobian * problem.weights(residual)[:, None]
    gradient = problem.mass @ acceleration - problem.force + residual @ weighted
    direction = -solve_positive(problem.mass + weighted.T @ problem.jacobian, gradient)
    return direction, gradient @ direction


def _line_search(
    problem: Problem,
    residual: jax.Array,
    change: jax.Array,
    first_slope: jax.Array,
    needed: jax.Array,
) -> jax.Array:
    """How much of a step to take: Newton's method on the slope, kept within a bracket.

    If no row switched, the slope would fall to zero at a length of 1. Those that do correct that.
    """

    def probe(carry: Any) -> Any:
        length, low, high, probes, _ = carry
        moved = residual + length * change
        pull = (problem.weights(moved) - problem.weights(residual)) * change
        slope = (1 - length) * first_slope + pull @ moved
        low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
        newton = length - slope / (pull @ change - first_slope)
        better = jnp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        is_steep = jnp.abs(slope) > _FLAT_ENOUGH * jnp.abs(first_slope)
        again = is_steep & (probes < _MOST_PROBES) & jnp.isfinite(better)
        return jnp.where(again, better, length), low, high, probes + 1, again

    one = jnp.ones_like(first_slope)
    start = (one, 0 * one, jnp.inf * one, jnp.int32(1), needed)
    return jax.lax.while_loop(lambda carry: carry[4], probe, start)[0]
