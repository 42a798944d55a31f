"""Newton's method for MuJoCo's constraint problem.

The acceleration `a` minimises (a' M a) / 2 - a' f plus the constraints' `costs`. Apart from
contacts that slide in an elliptic cone, that is piecewise quadratic, so a Newton step that stays
on its piece has landed on the minimum. Stopping there needs no tolerance, which float32 could
not meet, and after a warm start it usually takes one step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrl._core.types import PyTree
from jaxrl.physics import linalg
from jaxrl.physics.costs import Constraints
from jaxrl.physics.linalg import dot

_MOST_STEPS = 50
_MOST_PROBES = 20
_FLAT_ENOUGH = 0.01  # the line search ends when the slope has fallen to this share of the first


class Problem(NamedTuple):
    mass: jax.Array  # M, (nv, nv)
    force: jax.Array  # f, (nv,)
    constraints: tuple[Constraints, ...]


def solution(problem: Problem, guess: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The minimising acceleration, (nv,), and the force of each row."""
    acceleration = solve(problem, guess)
    forces = [-rows.gradient(rows.residual(acceleration)).ravel() for rows in problem.constraints]
    return acceleration, jnp.concatenate(forces)


def solution_in_float64(problem: Problem, guess: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`solution`, for constraints so stiff that float32 would lose the inertia beside them.

    Low friction makes them so: a pyramid's edges stiffen with the inverse of its square.
    """

    def cast(tree: PyTree, dtype: DTypeLike) -> PyTree:
        return jax.tree.map(lambda x: x if x.dtype == bool else x.astype(dtype), tree)

    with jax.enable_x64():
        return cast(solution(*cast((problem, guess), jnp.float64)), guess.dtype)


@jax.custom_jvp
def solve(problem: Problem, guess: jax.Array) -> jax.Array:
    """The minimising acceleration, (nv,), found from `guess`."""
    rounding = (16 * jnp.finfo(guess.dtype).eps) ** 2

    def improve(carry: PyTree) -> PyTree:
        acceleration, steps, _ = carry
        direction, slope = _newton_step(problem, acceleration)
        line = [
            (x, x.residual(acceleration), dot(x.jacobian, direction)) for x in problem.constraints
        ]
        crosses = jnp.array([rows.departs(*move) for rows, *move in line]).any()
        # A row on its threshold could switch for ever, over a step that is lost in rounding.
        crosses &= -slope > rounding * dot(dot(acceleration, problem.mass), acceleration)
        length = _line_search(line, slope, crosses)
        return acceleration + length * direction, steps + 1, crosses & (steps < _MOST_STEPS)

    start = (guess, jnp.int32(1), jnp.array(True))
    return jax.lax.while_loop(lambda carry: carry[2], improve, start)[0]


@solve.defjvp
def _solve_jvp(primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    """At the minimum, a Newton step is zero, and its derivative is that of the minimum."""
    with jax.enable_x64(primals[1].dtype == jnp.float64):  # JAX calls this when the mode has ended
        minimum = solve(*primals)
        _, tangent = jax.jvp(lambda p: _newton_step(p, minimum)[0], primals[:1], tangents[:1])
    return minimum, tangent


def _newton_step(problem: Problem, acceleration: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The step, and the slope of the cost along it."""
    gradient, hessian = dot(problem.mass, acceleration) - problem.force, problem.mass
    for rows in problem.constraints:
        residual = rows.residual(acceleration)
        weighted = jax.vmap(rows.hvp, (None, -1), -1)(residual, rows.jacobian)
        gradient += rows.generalised_gradient(residual, weighted)
        hessian += dot(jnp.moveaxis(weighted, -1, 0), rows.jacobian, residual.ndim)
    direction = -linalg.solve(hessian, gradient)
    return direction, dot(gradient, direction)


def _line_search(
    line: list[tuple[Constraints, jax.Array, jax.Array]], first_slope: jax.Array, needed: jax.Array
) -> jax.Array:
    """How much of a step to take: Newton's method on the slope, kept within a bracket.

    `line` holds the constraints with their residuals, and the changes over a whole step. If the
    cost kept to its quadratic model, the slope would fall to zero at a length of 1.
    """

    def probe(carry: PyTree) -> PyTree:
        length, low, high, probes, _ = carry
        slope, curvature = (1 - length) * first_slope, -first_slope
        for rows, residual, change in line:
            steeper, sharper = rows.excess(residual, change, length)
            slope, curvature = slope + steeper, curvature + sharper
        low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
        newton = length - slope / curvature
        better = jnp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        is_steep = jnp.abs(slope) > _FLAT_ENOUGH * jnp.abs(first_slope)
        again = is_steep & (probes < _MOST_PROBES) & jnp.isfinite(better)
        return jnp.where(again, better, length), low, high, probes + 1, again

    one = jnp.ones_like(first_slope)
    start = (one, 0 * one, jnp.inf * one, jnp.int32(1), needed)
    return jax.lax.while_loop(lambda carry: carry[4], probe, start)[0]
