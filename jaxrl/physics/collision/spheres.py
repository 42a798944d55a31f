"""A sphere on any solid, and a capsule on another."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl._core import trees
from jaxrl.physics.collision import geometry
from jaxrl.physics.collision.geometry import Geom, Touch, direction, touches


def sphere(a: Geom, b: Geom, _: jax.Array) -> Touch:
    return _between(a, b, a.centre, b.centre)


def capsule(ball: Geom, b: Geom, _: jax.Array) -> Touch:
    along = jnp.clip((ball.centre - b.centre) @ b.axis, -b.size[1], b.size[1])
    return _between(ball, b, ball.centre, b.centre + along * b.axis)


def capsules(a: Geom, b: Geom, _: jax.Array) -> Touch:
    """Parallel ones touch at each end of their overlap."""
    first, second = (
        _between(a, b, *geometry.nearest_on_segments(a.segment, b.segment, end)) for end in (-1, 1)
    )
    is_parallel = geometry.are_parallel(a.segment, b.segment)
    return geometry.join(first, trees.select(is_parallel, second, geometry.nothing(1)))


def _between(a: Geom, b: Geom, near: jax.Array, far: jax.Array) -> Touch:
    """Of balls with the geoms' radii. If those have one centre, they part across the axes."""
    across, _ = direction(jnp.cross(a.axis, b.axis), jnp.eye(3)[0])
    normal, length = direction(far - near, across)
    rounding = 8 * jnp.finfo(length.dtype).eps * (jnp.abs(near).sum() + a.size[1] + b.size[1])
    return _along(a, near, jnp.where(length > rounding, normal, across), length - b.radius)


def _on_solid(
    surface: Callable[..., tuple[jax.Array, jax.Array]], ball: Geom, solid: Geom, _: jax.Array
) -> Touch:
    outward, height = surface(solid.to_local(ball.centre), solid.size)
    return _along(ball, ball.centre, -solid.axes @ outward, height)


def _along(ball: Geom, centre: jax.Array, normal: jax.Array, height: jax.Array) -> Touch:
    """Of a ball whose centre is at that height above a surface."""
    return touches(height - ball.radius, centre + normal * (ball.radius + height) / 2, normal)


ellipsoid = functools.partial(_on_solid, geometry.from_ellipsoid)
cylinder = functools.partial(_on_solid, geometry.from_cylinder)
box = functools.partial(_on_solid, geometry.from_box)
