"""The convex costs that MuJoCo puts on its constraints' residuals, r = J a - aref."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.physics.linalg import dot

Excess = tuple[jax.Array, jax.Array, jax.Array]
"""A cost's value, slope and curvature along a line, beyond those of its quadratic model."""

Section = tuple[jax.Array, ...]
"""What a cost needs to know of a line."""


class Cost(struct.PyTreeNode, abc.ABC):
    """A function of a residual, (rows,)."""

    stiffness: jax.Array  # D

    @abc.abstractmethod
    def value(self, residual: jax.Array) -> jax.Array: ...

    @abc.abstractmethod
    def gradient(self, residual: jax.Array) -> jax.Array:
        """The constraints' forces are its negative."""

    @abc.abstractmethod
    def weigh(self, residual: jax.Array, jacobian: jax.Array) -> jax.Array:
        """The Hessian at `residual`, times a matrix, (rows, columns)."""

    @abc.abstractmethod
    def section(self, residual: jax.Array, change: jax.Array) -> tuple[Section, jax.Array]:
        """Of `residual + t * change`, and whether t = 1 leaves the quadratic model."""

    @abc.abstractmethod
    def excess(self, section: Section, length: jax.Array) -> Excess: ...


class Quadratic(Cost):
    """D r^2 / 2 for an equality, and for an inequality whose residual is negative."""

    is_equality: bool = struct.field(pytree_node=False, default=False)

    def value(self, residual: jax.Array) -> jax.Array:
        return dot(self.gradient(residual), residual) / 2

    def gradient(self, residual: jax.Array) -> jax.Array:
        return self._weights(residual) * residual

    def weigh(self, residual: jax.Array, jacobian: jax.Array) -> jax.Array:
        return self._weights(residual)[:, None] * jacobian

    def section(self, residual: jax.Array, change: jax.Array) -> tuple[Section, jax.Array]:
        return (residual, change), (self._active(residual + change) != self._active(residual)).any()

    def excess(self, section: Section, length: jax.Array) -> Excess:
        residual, change = section
        moved = residual + length * change
        switched = self._weights(moved) - self._weights(residual)
        pull = switched * change
        return dot(switched * moved, moved) / 2, dot(pull, moved), dot(pull, change)

    def _active(self, residual: jax.Array) -> jax.Array:
        return self.is_equality | (residual < 0)

    def _weights(self, residual: jax.Array) -> jax.Array:
        return jnp.where(self._active(residual), self.stiffness, 0)


class FrictionLoss(Cost):
    """D r^2 / 2 until the force reaches `limit`, and linear beyond."""

    limit: jax.Array  # (rows,)

    def value(self, residual: jax.Array) -> jax.Array:
        force = self.gradient(residual)
        return dot(force, residual - force / self.stiffness / 2)

    def gradient(self, residual: jax.Array) -> jax.Array:
        return jnp.where(
            self._sticks(residual),
            self.stiffness * residual,
            jnp.where(residual < 0, -self.limit, self.limit),
        )

    def weigh(self, residual: jax.Array, jacobian: jax.Array) -> jax.Array:
        return self._weights(residual)[:, None] * jacobian

    def section(self, residual: jax.Array, change: jax.Array) -> tuple[Section, jax.Array]:
        sticks, moved = self._sticks(residual), residual + change
        reverses = ~sticks & ((moved < 0) != (residual < 0))
        return (residual, change), (reverses | (self._sticks(moved) != sticks)).any()

    def excess(self, section: Section, length: jax.Array) -> Excess:
        residual, change = section
        moved, first = residual + length * change, self.gradient(residual)
        modelled = self._weights(residual) * change
        rise = length * dot(first + length / 2 * modelled, change)
        remainder = self.gradient(moved) - first - length * modelled
        sharper = self._weights(moved) * change - modelled
        value = self.value(moved) - self.value(residual) - rise
        return value, dot(remainder, change), dot(sharper, change)

    def _sticks(self, residual: jax.Array) -> jax.Array:
        return jnp.abs(self.stiffness * residual) < self.limit

    def _weights(self, residual: jax.Array) -> jax.Array:
        return jnp.where(self._sticks(residual), self.stiffness, 0)


class Pyramid(Cost):
    """A contact in a friction pyramid, each edge of which is an inequality.

    The residual is (condim,), normal first, and the stiffness is a scalar.
    """

    friction: jax.Array  # (condim - 1,)

    def edges(self, x: jax.Array) -> jax.Array:
        """(2 * (condim - 1),): the normal part plus and minus each of the others."""
        sideways = self.friction * x[1:]
        return jnp.stack([x[0] + sideways, x[0] - sideways], axis=1).ravel()

    def value(self, residual: jax.Array) -> jax.Array:
        return Quadratic(self.stiffness).value(self.edges(residual))

    def gradient(self, residual: jax.Array) -> jax.Array:
        return self._combine(Quadratic(self.stiffness).gradient(self.edges(residual)))

    def weigh(self, residual: jax.Array, jacobian: jax.Array) -> jax.Array:
        plus, minus = jnp.where(self.edges(residual) < 0, self.stiffness, 0).reshape(-1, 2).T
        coupling, own = self.friction * (plus - minus), self.friction**2 * (plus + minus)
        normal = (plus + minus).sum() * jacobian[0] + dot(coupling, jacobian[1:])
        return jnp.vstack([normal, dot(coupling, jacobian[0], 0) + own[:, None] * jacobian[1:]])

    def section(self, residual: jax.Array, change: jax.Array) -> tuple[Section, jax.Array]:
        return Quadratic(self.stiffness).section(self.edges(residual), self.edges(change))

    def excess(self, section: Section, length: jax.Array) -> Excess:
        return Quadratic(self.stiffness).excess(section, length)

    def _combine(self, along_edges: jax.Array) -> jax.Array:
        plus, minus = along_edges.reshape(-1, 2).T
        return jnp.append(along_edges.sum(), self.friction * (plus - minus))


class Cone(Cost):
    """A contact in an elliptic cone. The residual is (condim,), normal first.

    With N and T the normal and tangential sizes of the scaled residual, and mu the first scale,
    a contact is free if N >= mu T, and sticks like a spring if mu N + T <= 0. In between it
    slides, at a cost proportional to (N - mu T)^2. The stiffness is that of each scaled row.
    """

    scale: jax.Array  # (condim,): the regularised friction, then each direction's
    tolerance: float = struct.field(pytree_node=False)  # the share of the force that may be wrong

    def value(self, residual: jax.Array) -> jax.Array:
        return dot(self.gradient(residual), residual) / 2  # it grows as the square along a ray

    def gradient(self, residual: jax.Array) -> jax.Array:
        scaled = self.scale * residual
        zone = self._zone(scaled[0], dot(scaled[1:], scaled[1:]))
        return self.scale * jnp.append(zone.normal, zone.ratio * scaled[1:])

    def weigh(self, residual: jax.Array, jacobian: jax.Array) -> jax.Array:
        scaled, rows = self.scale * residual, self.scale[:, None] * jacobian
        zone = self._zone(scaled[0], dot(scaled[1:], scaled[1:]))
        normal, along = zone.bend(rows[0], dot(scaled[1:], rows[1:]))
        rest = zone.ratio * rows[1:] + dot(scaled[1:], along, 0)
        return self.scale[:, None] * jnp.vstack([normal, rest])

    def section(self, residual: jax.Array, change: jax.Array) -> tuple[Section, jax.Array]:
        """Sliding is not quadratic, so this asks for a departure that rounding cannot explain."""
        x, v = self.scale * residual, self.scale * change
        line = x[0], v[0], dot(x[1:], x[1:]), dot(x[1:], v[1:]), dot(v[1:], v[1:])
        first, moved = self._zone(x[0], line[2]), x + v
        last, (normal, along) = (
            self._zone(moved[0], dot(moved[1:], moved[1:])),
            first.bend(v[0], line[3]),
        )
        rest = (last.ratio - first.ratio) * moved[1:] - along * x[1:]
        remainder = dot(self.scale, jnp.abs(jnp.append(last.normal - first.normal - normal, rest)))
        rounding = (
            16 * jnp.finfo(x.dtype).eps * self.stiffness * dot(self.scale, jnp.abs(x) + jnp.abs(v))
        )
        allowed = rounding - self.tolerance * self.scale[0] * last.normal
        return (*line, *self._along(line, 0)), remainder > allowed

    def excess(self, section: Section, length: jax.Array) -> Excess:
        (value, slope, curvature), now = section[5:], self._along(section[:5], length)
        modelled = value + length * (slope + length / 2 * curvature), slope + length * curvature
        return now[0] - modelled[0], now[1] - modelled[1], now[2] - curvature

    def _along(self, line: Section, length: jax.Array | int) -> Excess:
        """The whole value, slope and curvature, from N, its rate, and the tangents' products."""
        normal, rate, xx, xv, vv = line
        normal, mixed = normal + length * rate, xv + length * vv
        square = jnp.maximum(xx + length * (xv + mixed), 0)
        zone = self._zone(normal, square)
        first, second = zone.bend(rate, mixed)
        value, slope = (
            zone.normal * a + zone.ratio * b for a, b in ((normal, square), (rate, mixed))
        )
        return value / 2, slope, first * rate + second * mixed + zone.ratio * vv

    def _zone(self, normal: jax.Array, square: jax.Array) -> "_Zone":
        mu, inverse = self.scale[0], jax.lax.rsqrt(jnp.where(square > 1e-30, square, 1))
        depth, sticks = normal - mu * square * inverse, mu * normal + square * inverse < 0
        sliding = jnp.where(depth < 0, self.stiffness * (1 / (1 + mu**2)), 0)
        mixed = -mu * sliding * inverse
        ratio = mixed * depth
        slid = sliding * depth, ratio, sliding, mixed, (mu**2 * sliding - ratio) * inverse**2
        stuck = self.stiffness * normal, self.stiffness, self.stiffness, *jnp.zeros(2, normal.dtype)
        return _Zone(*(jnp.where(sticks, stuck[i], x) for i, x in enumerate(slid)))


class _Zone(NamedTuple):
    """A cone's cost near a scaled residual (N, t). Its gradient is (normal, ratio * t)."""

    normal: jax.Array
    ratio: jax.Array
    by_normal: jax.Array  # the slope of `normal` by N
    mixed: jax.Array  # of `ratio` by N, and of `normal` by t't / 2
    by_square: jax.Array  # of `ratio` by t't / 2

    def bend(self, rate: jax.Array, half_square_rate: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The rates of `normal` and `ratio`, from those of N and t't / 2."""
        return (
            self.by_normal * rate + self.mixed * half_square_rate,
            self.mixed * rate + self.by_square * half_square_rate,
        )
