"""Closest points of round shapes, and the contacts between them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_HALVINGS = 12

_Projection = Callable[[jax.Array, jax.Array], jax.Array]
"""From a point and a solid's size to the nearest point of that solid, in the solid's frame."""


class Geom(NamedTuple):
    centre: jax.Array  # (3,)
    axes: jax.Array  # (3, 3), as columns
    size: jax.Array  # (3,)
    half_length: jax.Array  # 0 for a sphere

    @property
    def axis(self) -> jax.Array:
        return self.axes[:, 2]

    @property
    def radius(self) -> jax.Array:
        return self.size[0]


class Touch(NamedTuple):
    dist: jax.Array
    pos: jax.Array  # (3,)
    frame: jax.Array  # (3, 3): the normal, from the first geom to the second, then two tangents


def between(
    centre: jax.Array, other: jax.Array, radius: ArrayLike, other_radius: ArrayLike
) -> Touch:
    """The contact of two balls."""
    normal, length = direction(other - centre, jnp.eye(3)[0])
    dist = length - radius - other_radius
    guide = jnp.where(jnp.abs(normal[1]) < 0.5, jnp.eye(3)[1], jnp.eye(3)[2])
    tangent = guide - normal * (normal @ guide)
    tangent /= jnp.sqrt(tangent @ tangent)
    frame = jnp.stack([normal, tangent, jnp.cross(normal, tangent)])
    return Touch(dist, centre + normal * (radius + dist / 2), frame)


def nearest_on_axes(a: Geom, b: Geom) -> tuple[jax.Array, jax.Array]:
    """The closest points of two geoms' axes. Parallel axes meet in the middle of their overlap."""
    apart, cosine, across = b.centre - a.centre, a.axis @ b.axis, jnp.cross(a.axis, b.axis)
    on_a, on_b, sine_squared = apart @ a.axis, apart @ b.axis, across @ across
    is_skew = sine_squared > jnp.finfo(apart.dtype).eps ** 1.5
    ends = jnp.clip(on_a + jnp.array([-1, 1]) * b.half_length, -a.half_length, a.half_length)
    crossing = jnp.cross(apart, b.axis) @ across / jnp.where(is_skew, sine_squared, 1)

    s = jnp.clip(jnp.where(is_skew, crossing, ends.mean()), -a.half_length, a.half_length)
    t = jnp.clip(s * cosine - on_b, -b.half_length, b.half_length)
    s = jnp.clip(t * cosine + on_a, -a.half_length, a.half_length)
    return a.centre + s * a.axis, b.centre + t * b.axis


def nearest_on_solid(a: Geom, solid: Geom, project: _Projection) -> tuple[jax.Array, jax.Array]:
    """The closest points of a geom's axis and a convex solid, by bisection along the axis."""
    centre, axis = (a.centre - solid.centre) @ solid.axes, a.axis @ solid.axes

    def slope(s: jax.Array) -> jax.Array:
        return (centre + s * axis - project(centre + s * axis, solid.size)) @ axis

    def halve(s: jax.Array, share: jax.Array) -> tuple[jax.Array, None]:
        return s - jnp.sign(slope(s)) * share * a.half_length, None

    shares = 0.5 ** jnp.arange(1, _HALVINGS + 1, dtype=a.radius.dtype)
    s = jax.lax.stop_gradient(jax.lax.scan(halve, jnp.zeros_like(a.radius), shares)[0])

    # A step of Newton's method within the last bracket finishes, and carries the derivative.
    (rise, curvature), room = jax.jvp(slope, (s,), (jnp.ones_like(s),)), shares[-2] * a.half_length
    s -= jnp.clip(rise / jnp.maximum(curvature, 1e-6), -room, room)
    s = jnp.clip(s, -a.half_length, a.half_length)
    return a.centre + s * a.axis, solid.centre + solid.axes @ project(centre + s * axis, solid.size)


def onto_cylinder(point: jax.Array, size: jax.Array) -> jax.Array:
    shrink = size[0] / jnp.sqrt(jnp.maximum(point[:2] @ point[:2], size[0] ** 2))
    return jnp.append(shrink * point[:2], jnp.clip(point[2], -size[1], size[1]))


def onto_ellipsoid(point: jax.Array, size: jax.Array) -> jax.Array:
    """Finds the Lagrange multiplier by Newton's method on 1 / |x|, which is nearly linear in it."""

    def improve(multiplier: jax.Array, _: None) -> tuple[jax.Array, None]:
        x = size * point / (size**2 + multiplier)
        square, fall = (
            jnp.maximum(x @ x, 1e-12),
            jnp.maximum(x @ (x / (size**2 + multiplier)), 1e-12),
        )
        return jnp.maximum(multiplier + (jnp.sqrt(square) - 1) * square / fall, 0), None

    multiplier, _ = jax.lax.scan(improve, jnp.zeros_like(size[0]), length=5, unroll=True)
    return size**2 * point / (size**2 + multiplier)


def direction(vector: jax.Array, otherwise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The unit vector, or `otherwise` if it has none, and the length."""
    has_length = vector @ vector > 1e-24
    length = jnp.sqrt(jnp.where(has_length, vector @ vector, 1))
    return jnp.where(has_length, vector / length, otherwise), jnp.where(has_length, length, 0)
