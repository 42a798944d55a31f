"""The convex costs that MuJoCo puts on its constraints' residuals, r = J a - aref."""

import abc

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.physics.linalg import dot


class Constraints(struct.PyTreeNode, abc.ABC):
    """Constraints of one kind. A residual has the shape of `stiffness`."""

    jacobian: jax.Array  # J, (..., nv)
    reference: jax.Array  # aref, (...)
    stiffness: jax.Array  # D, (...)

    def residual(self, acceleration: jax.Array) -> jax.Array:
        return dot(self.jacobian, acceleration) - self.reference

    @abc.abstractmethod
    def gradient(self, residual: jax.Array) -> jax.Array:
        """Of the cost. The constraints' forces are its negative."""

    @abc.abstractmethod
    def hvp(self, residual: jax.Array, change: jax.Array) -> jax.Array:
        """The cost's Hessian at `residual`, times `change`."""

    @abc.abstractmethod
    def departs(self, residual: jax.Array, change: jax.Array) -> jax.Array:
        """Whether the cost leaves its quadratic model at `residual` over this `change`."""

    def generalised_gradient(self, residual: jax.Array, weighted: jax.Array) -> jax.Array:
        """J' times the gradient, (nv,). `weighted` is the Hessian times J."""
        return dot(self.gradient(residual), self.jacobian, residual.ndim)

    def excess(
        self, residual: jax.Array, change: jax.Array, length: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The slope and curvature at `length` along `change`, beyond the quadratic model's."""
        moved, modelled = residual + length * change, self.hvp(residual, change)
        remainder = self.gradient(moved) - self.gradient(residual) - length * modelled
        sharper = self.hvp(moved, change) - modelled
        return dot(remainder, change, change.ndim), dot(sharper, change, change.ndim)


class Quadratic(Constraints):
    """D r^2 / 2 for an equality, and for an inequality whose residual is negative."""

    is_equality: jax.Array  # (rows,)

    def gradient(self, residual: jax.Array) -> jax.Array:
        return self._weights(residual) * residual

    def hvp(self, residual: jax.Array, change: jax.Array) -> jax.Array:
        return self._weights(residual) * change

    def departs(self, residual: jax.Array, change: jax.Array) -> jax.Array:
        return (self._active(residual + change) != self._active(residual)).any()

    # Most rows are of this kind, so these two take shorter ways to the same results.

    def generalised_gradient(self, residual: jax.Array, weighted: jax.Array) -> jax.Array:
        return dot(residual, weighted)

    def excess(
        self, residual: jax.Array, change: jax.Array, length: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        moved = residual + length * change
        pull = (self._weights(moved) - self._weights(residual)) * change
        return dot(pull, moved), dot(pull, change)

    def _active(self, residual: jax.Array) -> jax.Array:
        return self.is_equality | (residual < 0)

    def _weights(self, residual: jax.Array) -> jax.Array:
        return jnp.where(self._active(residual), self.stiffness, 0)


class FrictionLoss(Constraints):
    """D r^2 / 2 until the force reaches `limit`, and linear beyond."""

    limit: jax.Array  # (rows,)

    def gradient(self, residual: jax.Array) -> jax.Array:
        slip = self._slip(residual)
        return jnp.where(slip == 0, self.stiffness * residual, slip * self.limit)

    def hvp(self, residual: jax.Array, change: jax.Array) -> jax.Array:
        return jnp.where(self._slip(residual) == 0, self.stiffness, 0) * change

    def departs(self, residual: jax.Array, change: jax.Array) -> jax.Array:
        return (self._slip(residual + change) != self._slip(residual)).any()

    def _slip(self, residual: jax.Array) -> jax.Array:
        return jnp.where(jnp.abs(self.stiffness * residual) < self.limit, 0, jnp.sign(residual))


class EllipticCones(Constraints):
    """Contacts with elliptic friction cones. A residual is (contacts, condim), normal first.

    With N and T the normal and tangential sizes of the scaled residual, and mu the first scale,
    a contact is free if N >= mu T, and sticks like a spring if mu N + T <= 0. In between it
    slides, at a cost proportional to (N - mu T)^2.
    """

    scale: jax.Array  # (contacts, condim): the regularised friction, then each direction's

    def gradient(self, residual: jax.Array) -> jax.Array:
        mu, scaled = self.scale[:, :1], self.scale * residual
        normal, square = scaled[:, :1], jnp.sum(scaled[:, 1:] ** 2, axis=1, keepdims=True)
        divisor = jnp.sqrt(jnp.where(square > 0, square, 1))
        tangential = jnp.where(square > 0, divisor, 0)

        depth = jnp.where(normal < mu * tangential, normal - mu * tangential, 0)
        outward = jnp.hstack([jnp.ones_like(mu), -mu / divisor * scaled[:, 1:]])
        sliding = self.stiffness[:, :1] / (mu**2 * (1 + mu**2)) * depth * outward * self.scale
        return jnp.where(mu * normal + tangential < 0, self.stiffness * residual, sliding)

    def hvp(self, residual: jax.Array, change: jax.Array) -> jax.Array:
        return jax.jvp(self.gradient, (residual,), (change,))[1]

    def departs(self, residual: jax.Array, change: jax.Array) -> jax.Array:
        """Sliding is not quadratic, so this asks for a departure that rounding cannot explain."""
        modelled = self.gradient(residual) + self.hvp(residual, change)
        remainder = jnp.abs(self.gradient(residual + change) - modelled).sum(axis=1)
        size = (self.stiffness * (jnp.abs(residual) + jnp.abs(change))).sum(axis=1)
        return (remainder > 16 * jnp.finfo(residual.dtype).eps * size).any()
