"""Shapes on a plane."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics.collision.geometry import FAR, Geom, Touch, sign, touches


def sphere(plane: Geom, ball: Geom, _: jax.Array) -> Touch:
    return _points(plane, ball, -ball.radius * plane.axis[None])


def capsule(plane: Geom, capsule: Geom, _: jax.Array) -> Touch:
    """Its friction pyramids point along the capsule."""
    half, down = capsule.size[1] * capsule.axis, -capsule.radius * plane.axis
    tangent = _across(plane.axis, capsule.axis, _across(plane.axis, *jnp.eye(3)[:2]))
    return _points(plane, capsule, jnp.stack([down + half, down - half]), tangent)


def ellipsoid(plane: Geom, solid: Geom, _: jax.Array) -> Touch:
    scaled = solid.size * (plane.axis @ solid.axes)
    lowest = -solid.axes @ (solid.size * scaled) * jax.lax.rsqrt(scaled @ scaled)
    return _points(plane, solid, lowest[None])


def cylinder(plane: Geom, solid: Geom, _: jax.Array) -> Touch:
    """The lowest point of each rim, and two more that make a triangle on the lower one."""
    axis = sign(-plane.axis @ solid.axis) * solid.axis
    down = solid.radius * _across(axis, -plane.axis, solid.axes[:, 0])
    cap, side = solid.size[1] * axis, math.sqrt(3) / 2 * jnp.cross(down, axis)
    offsets = [cap + down, down - cap, cap - down / 2 + side, cap - down / 2 - side]
    return _points(plane, solid, jnp.stack(offsets))


def box(plane: Geom, solid: Geom, _: jax.Array) -> Touch:
    """The corners that are no higher than its centre."""
    signs = np.array([[x, y, z] for z in (-1.0, 1) for y in (-1, 1) for x in (-1, 1)])
    corners = signs * solid.size[None] @ solid.axes.T
    found = _points(plane, solid, corners)
    return found._replace(dist=jnp.where(corners @ plane.axis > 0, FAR, found.dist))


def _points(plane: Geom, geom: Geom, offsets: jax.Array, tangent: jax.Array | None = None) -> Touch:
    """The touches of points, (n, 3), that are given from a geom's centre."""
    normal = plane.axis
    dist = (geom.centre - plane.centre) @ normal + offsets @ normal
    return touches(dist, geom.centre[None] + offsets - jnp.outer(dist / 2, normal), normal, tangent)


def _across(axis: jax.Array, guide: jax.Array, otherwise: jax.Array) -> jax.Array:
    """The unit vector at right angles to `axis` that is nearest `guide`, if there is one."""
    lean = jnp.cross(axis, jnp.cross(guide, axis))
    leans = lean @ lean > (8 * jnp.finfo(lean.dtype).eps) ** 2
    return jnp.where(leans, lean * jax.lax.rsqrt(jnp.where(leans, lean @ lean, 1)), otherwise)
