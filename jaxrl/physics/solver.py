"""Newton's method for MuJoCo's constraint problem.

The acceleration `a` minimises (a' M a) / 2 - a' f plus the constraints' `terms`. Apart from
contacts that slide in an elliptic cone, that is piecewise quadratic, so a Newton step that stays
on its piece has landed on the minimum. Stopping there needs no tolerance, which float32 could
not meet, and after a warm start it usually takes one step.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrl._core import trees
from jaxrl._core.types import PyTree
from jaxrl.fuse import solve_symmetric
from jaxrl.physics.costs import Excess
from jaxrl.physics.linalg import dot
from jaxrl.physics.terms import Term

_MOST_STEPS = 50
_MOST_PROBES = 20
_FLAT_ENOUGH = 0.01  # the line search ends when the slope has fallen to this share of the first


class Problem(NamedTuple):
    mass: jax.Array  # M, (nv, nv)
    force: jax.Array  # f, (nv,)
    terms: tuple[Term, ...]

    def astype(self, dtype: DTypeLike) -> "Problem":
        terms = tuple(term.astype(dtype) for term in self.terms)
        return Problem(self.mass.astype(dtype), self.force.astype(dtype), terms)

    def derivatives(self, acceleration: jax.Array) -> tuple[jax.Array, jax.Array, list[PyTree]]:
        """The gradient, the lower triangle of the Hessian, and each term's residual."""
        gradient, hessian = dot(self.mass, acceleration) - self.force, self.mass
        residuals = [term.residual(acceleration) for term in self.terms]
        for term, residual in zip(self.terms, residuals, strict=True):
            steeper, sharper = term.derivatives(residual)
            gradient, hessian = gradient + steeper, hessian + sharper
        return gradient, hessian, residuals


class _Line(NamedTuple):
    """The cost along a Newton step. On its quadratic model, the minimum is at a length of 1."""

    direction: jax.Array
    slope: jax.Array  # at the start
    sections: Sequence[tuple[Term, PyTree]]
    departs: jax.Array  # whether it leaves that model by more than rounding

    def at(self, length: jax.Array) -> Excess:
        """The cost, less that at the start, and its two derivatives."""
        total = (length - length**2 / 2) * self.slope, (1 - length) * self.slope, -self.slope
        for term, section in self.sections:
            total = jax.tree.map(jnp.add, total, term.excess(section, length))
        return total


class _Iterate(NamedTuple):
    acceleration: jax.Array
    again: jax.Array


class _Search(NamedTuple):
    """For how much of a step to take."""

    length: jax.Array  # the next to try
    low: jax.Array  # with `high`, what brackets the minimum
    high: jax.Array
    cheapest: jax.Array  # of the lengths so far
    least: jax.Array  # its cost
    again: jax.Array

    @classmethod
    def start(cls, line: _Line) -> Self:
        zero, one = jnp.zeros_like(line.slope), jnp.ones_like(line.slope)
        return cls(
            one, zero, zero + jnp.inf, jnp.where(line.departs, zero, one), zero, line.departs
        )


@jax.custom_jvp
def solve(problem: Problem, guess: jax.Array) -> jax.Array:
    """The minimising acceleration, (nv,), found from `guess`."""

    def improve(iterate: _Iterate) -> _Iterate:
        line = _newton_step(problem, iterate.acceleration)
        probe = functools.partial(_probe, line, _FLAT_ENOUGH)
        length = _while(probe, _Search.start(line), _MOST_PROBES).length
        return _Iterate(iterate.acceleration + length * line.direction, line.departs)

    return _while(improve, _Iterate(guess, jnp.array(True)), _MOST_STEPS).acceleration


@solve.defjvp
def _solve_jvp(primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    """The minimum moves so that the gradient stays zero."""
    with jax.enable_x64(primals[1].dtype == jnp.float64):  # JAX calls this when the mode has ended
        minimum = solve(*primals)
        (_, hessian), (push, _) = jax.jvp(
            lambda problem: problem.derivatives(minimum)[:2], primals[:1], tangents[:1]
        )
        return minimum, -solve_symmetric(hessian, push)


def solve_partly(problem: Problem, guess: jax.Array | None, steps: int, probes: int) -> jax.Array:
    """Where C MuJoCo gets to with so few `iterations` and `ls_iterations`, from its warm start."""

    def cost(acceleration: jax.Array) -> jax.Array:
        offset = acceleration - free
        constraints = (term.value(term.residual(acceleration)) for term in problem.terms)
        return sum(constraints, dot(dot(offset, problem.mass), offset) / 2)

    def improve(iterate: _Iterate) -> _Iterate:
        line = _newton_step(problem, iterate.acceleration)
        probe = functools.partial(_probe, line, 64 * float(jnp.finfo(free.dtype).eps))
        length = _repeat(probe, _Search.start(line), min(probes - 1, _MOST_PROBES)).cheapest
        return _Iterate(iterate.acceleration + length * line.direction, line.departs)

    free = solve_symmetric(problem.mass, problem.force)
    start = free if guess is None else jnp.where(cost(guess) < cost(free), guess, free)
    return _repeat(improve, _Iterate(start, jnp.array(True)), steps).acceleration


def _while(function: Callable[[PyTree], PyTree], state: PyTree, most: int) -> PyTree:
    """`function`, applied for as long as `state.again`, and at most so many times."""
    return jax.lax.while_loop(
        lambda carry: carry[0].again & (carry[1] < most),
        lambda carry: (function(carry[0]), carry[1] + 1),
        (state, jnp.int32(0)),
    )[0]


def _repeat(function: Callable[[PyTree], PyTree], state: PyTree, most: int) -> PyTree:
    """`_while`, in a form that has a transpose."""

    def attempt(state: PyTree, _: None) -> tuple[PyTree, None]:
        return jax.lax.cond(state.again, function, lambda x: x, state), None

    return jax.lax.scan(attempt, state, length=max(most, 0))[0]


def _newton_step(problem: Problem, acceleration: jax.Array) -> _Line:
    gradient, hessian, residuals = problem.derivatives(acceleration)
    direction = -solve_symmetric(hessian, gradient)
    slope = dot(gradient, direction)
    pairs = zip(problem.terms, residuals, strict=True)
    sections, departures = zip(
        *(x.section(residual, direction) for x, residual in pairs), strict=True
    )
    # A row on its threshold could switch for ever, over a step that is lost in rounding.
    rounding = (16 * jnp.finfo(slope.dtype).eps) ** 2
    is_real = -slope > rounding * dot(dot(problem.mass, acceleration), acceleration)
    sections = tuple(zip(problem.terms, sections, strict=True))
    return _Line(direction, slope, sections, jnp.array(departures).any() & is_real)


def _probe(line: _Line, flat: float, search: _Search) -> _Search:
    """One step of Newton's method on the slope, unless that has fallen to the share `flat`."""
    length = search.length
    cost, slope, curvature = line.at(length)
    low, high = jnp.where(slope < 0, length, search.low), jnp.where(slope < 0, search.high, length)
    newton = length - slope / curvature
    better = jnp.where((low < newton) & (newton < high), newton, (low + high) / 2)
    is_steep = jnp.abs(slope) > flat * jnp.abs(line.slope)
    again = is_steep & jnp.isfinite(better)
    # Where the slope is zero, Newton's step changes only the derivative: to that of the minimum.
    found = jnp.where(is_steep, length, newton), cost
    best = trees.select((cost < search.least) | ~is_steep, found, (search.cheapest, search.least))
    return _Search(jnp.where(again, better, length), low, high, *best, again)
