"""The shapes that rays can hit, each in its own frame, with MuJoCo's sizes.

A sphere is an ellipsoid. A capsule or a cylinder has the size (radius, radius, half-length).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.physics.raycasting.vectors import TINY, dot

PLANE, ELLIPSOID, CAPSULE, CYLINDER, BOX, SKY = range(6)

Span = tuple[jax.Array, jax.Array]
"""Where a ray enters and leaves, in lengths of its direction. For a miss, the first is greater."""


class Ray(NamedTuple):
    origin: jax.Array
    direction: jax.Array

    def at(self, t: jax.Array) -> jax.Array:
        return self.origin + t * self.direction


class Shape(NamedTuple):
    """Functions of a size and of a ray, or of a point on the surface.

    Attributes:
      span: the part of the ray that is inside.
      normal: the outward one, of any length.
      unscaled: the point on OpenGL's shape of size 1, which cube textures are laid on.
      uv: [2], the coordinates of a 2d texture, from the unscaled point.
    """

    span: Callable[[jax.Array, Ray], Span]
    normal: Callable[[jax.Array, jax.Array], jax.Array]
    unscaled: Callable[[jax.Array, jax.Array], jax.Array]
    uv: Callable[[jax.Array], jax.Array]


def _ball(radius: jax.Array | float, ray: Ray) -> tuple[jax.Array, jax.Array]:
    """In any dimension: where a ray is nearest to the centre, and half the chord, squared.

    The usual quadratic would lose a small, distant shape to rounding.
    """
    scale = 1 / (dot(ray.direction, ray.direction) + TINY)
    nearest = -dot(ray.origin, ray.direction) * scale
    gap = ray.at(nearest)
    return nearest, (radius**2 - dot(gap, gap)) * scale


def _chord(middle: jax.Array, square: jax.Array) -> Span:
    half = jnp.where(square >= 0, jnp.sqrt(square), -jnp.inf)
    return middle - half, middle + half


def _slabs(half: jax.Array, ray: Ray) -> Span:
    """For each axis."""
    scale = 1 / jnp.where(ray.direction == 0, TINY, ray.direction)
    middle, reach = -ray.origin * scale, half * jnp.abs(scale)
    return middle - reach, middle + reach


def _plane(size: jax.Array, ray: Ray) -> Span:
    t = -ray.origin[2] / ray.direction[2]
    is_inside = (jnp.abs(ray.at(t)[:2]) <= size[:2]).all()
    return jnp.where(is_inside, t, jnp.inf), jnp.where(is_inside, t, -jnp.inf)


def _ellipsoid(size: jax.Array, ray: Ray) -> Span:
    scale = 1 / size
    return _chord(*_ball(1.0, Ray(ray.origin * scale, ray.direction * scale)))


def _capsule(size: jax.Array, ray: Ray) -> Span:
    """Each end is on the sphere that is nearest to where the ray crosses the endless cylinder."""
    middle, square = _ball(size[0], Ray(ray.origin[:2], ray.direction[:2]))
    half = jnp.sqrt(jnp.maximum(square, 0))

    def sphere(t: jax.Array) -> Span:
        height = jnp.clip(ray.at(t)[2], -size[2], size[2])
        return _chord(*_ball(size[0], ray._replace(origin=ray.origin.at[2].add(-height))))

    return sphere(middle - half)[0], sphere(middle + half)[1]


def _cylinder(size: jax.Array, ray: Ray) -> Span:
    side = _chord(*_ball(size[0], Ray(ray.origin[:2], ray.direction[:2])))
    ends = _slabs(size[2], Ray(ray.origin[2], ray.direction[2]))
    return jnp.maximum(side[0], ends[0]), jnp.minimum(side[1], ends[1])


def _box(size: jax.Array, ray: Ray) -> Span:
    enter, leave = _slabs(size, ray)
    return enter.max(), leave.min()


def _capsule_normal(size: jax.Array, point: jax.Array) -> jax.Array:
    return point.at[2].add(-jnp.clip(point[2], -size[2], size[2]))


def _is_on_end(unscaled: jax.Array) -> jax.Array:
    return unscaled[2] ** 2 > dot(unscaled[:2], unscaled[:2])


def _cylinder_normal(size: jax.Array, point: jax.Array) -> jax.Array:
    return jnp.where(_is_on_end(point / size), point.at[:2].set(0), point.at[2].set(0))


def _box_normal(size: jax.Array, point: jax.Array) -> jax.Array:
    depths = jnp.abs(point / size)
    return jnp.where(depths == depths.max(), point, 0)


def _unscaled(size: jax.Array, point: jax.Array) -> jax.Array:
    return point / jnp.where(size < jnp.inf, size, 1)


def _capsule_unscaled(size: jax.Array, point: jax.Array) -> jax.Array:
    side = jnp.clip(point[2], -size[2], size[2])
    return (_capsule_normal(size, point) / size[0]).at[2].add(side / size[2])


def _flat_uv(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.stack([1 + x, 1 - y]) / 2


def _round_uv(point: jax.Array, v: jax.Array) -> jax.Array:
    return jnp.stack([jnp.arctan2(-point[1], -point[0]) / (2 * jnp.pi) + 0.5, v])


def _latitude(point: jax.Array, height: jax.Array) -> jax.Array:
    """From -1 to 1."""
    return jnp.arctan2(height, jnp.sqrt(dot(point[:2], point[:2]) + TINY)) / (jnp.pi / 2)


def _capsule_uv(point: jax.Array) -> jax.Array:
    """The side and each end have the whole texture."""
    z = point[2]
    end = (z > 0) - _latitude(point, z - jnp.sign(z))
    return _round_uv(point, jnp.where(jnp.abs(z) > 1, end, (1 - z) / 2))


def _cylinder_uv(point: jax.Array) -> jax.Array:
    x, y, z = point
    return jnp.where(_is_on_end(point), _flat_uv(x, -y), _round_uv(point, (1 - z) / 2))


def _box_uv(point: jax.Array) -> jax.Array:
    (x, y, z), face = point, jnp.argmax(jnp.abs(point))
    return _flat_uv(jnp.where(face == 0, y, x), jnp.where(face == 2, y, z))


SHAPES = {
    PLANE: Shape(
        _plane, lambda *_: jnp.array([0.0, 0, 1]), _unscaled, lambda p: _flat_uv(p[0], p[1])
    ),
    ELLIPSOID: Shape(
        _ellipsoid,
        lambda size, point: point / size**2,
        _unscaled,
        lambda p: _round_uv(p, (1 - _latitude(p, p[2])) / 2),
    ),
    CAPSULE: Shape(_capsule, _capsule_normal, _capsule_unscaled, _capsule_uv),
    CYLINDER: Shape(_cylinder, _cylinder_normal, _unscaled, _cylinder_uv),
    BOX: Shape(_box, _box_normal, _unscaled, _box_uv),
    SKY: Shape(_cylinder, lambda _, point: -point, _unscaled, _cylinder_uv),
}
