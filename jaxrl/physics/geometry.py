"""Closest points of round shapes, and the contacts between them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._core import trees

_HALVINGS = 12
_PARALLEL = 1e-4  # the sine below which C MuJoCo takes two axes to be so

_Projection = Callable[[jax.Array, jax.Array], jax.Array]
"""From a point and a solid's size to the nearest point of that solid, in the solid's frame."""

_Surface = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]
"""From those to the outward normal nearest the point, and its distance, negative inside."""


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
    return _along(normal, length - radius - other_radius, centre, radius)


def capsules(a: Geom, b: Geom, end: ArrayLike = -1) -> Touch:
    """The contact of two spheres or capsules. If their axes cross, they part at right angles."""
    near, far = nearest_on_axes(a, b, end)
    normal, length = direction(far - near, jnp.eye(3)[0])
    rounding = (
        8 * jnp.finfo(length.dtype).eps * (jnp.abs(near).sum() + a.half_length + b.half_length)
    )
    across, _ = direction(jnp.cross(a.axis, b.axis), jnp.eye(3)[0])
    normal = jnp.where(length > rounding, normal, across)
    return _along(normal, length - a.radius - b.radius, near, a.radius)


def ball_on(ball: Geom, solid: Geom, surface: _Surface) -> Touch:
    """The contact of a ball and a convex solid, however deep."""
    outward, height = surface((ball.centre - solid.centre) @ solid.axes, solid.size)
    return _along(-solid.axes @ outward, height - ball.radius, ball.centre, ball.radius)


def _along(normal: jax.Array, dist: jax.Array, centre: jax.Array, radius: ArrayLike) -> Touch:
    guide = jnp.where(jnp.abs(normal[1]) < 0.5, jnp.eye(3)[1], jnp.eye(3)[2])
    tangent = guide - normal * (normal @ guide)
    tangent /= jnp.sqrt(tangent @ tangent)
    frame = jnp.stack([normal, tangent, jnp.cross(normal, tangent)])
    return Touch(dist, centre + normal * (radius + dist / 2), frame)


def nearest_on_axes(a: Geom, b: Geom, end: ArrayLike = -1) -> tuple[jax.Array, jax.Array]:
    """The closest points of two axes. Parallel ones meet towards that `end` of `a`, 1 or -1."""
    offset, cosine, across = b.centre - a.centre, a.axis @ b.axis, jnp.cross(a.axis, b.axis)
    on_a, on_b, is_skew = offset @ a.axis, offset @ b.axis, ~are_parallel(a, b)
    crossing = jnp.cross(offset, b.axis) @ across / jnp.where(is_skew, across @ across, 1)

    s = jnp.clip(jnp.where(is_skew, crossing, end * a.half_length), -a.half_length, a.half_length)
    t = jnp.clip(s * cosine - on_b, -b.half_length, b.half_length)
    s = jnp.clip(t * cosine + on_a, -a.half_length, a.half_length)
    return a.centre + s * a.axis, b.centre + t * b.axis


def are_parallel(a: Geom, b: Geom) -> jax.Array:
    across = jnp.cross(a.axis, b.axis)
    return across @ across <= _PARALLEL**2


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
    outward, height = from_ellipsoid(point, size, steps=5)
    return point - outward * jnp.maximum(height, 0)


def from_cylinder(point: jax.Array, size: jax.Array) -> tuple[jax.Array, jax.Array]:
    radial, reach = direction(point.at[2].set(0), -jnp.eye(3)[0])
    axial = jnp.where(point[2] > 0, 1, -1) * jnp.eye(3)[2]
    side, cap = reach - size[0], jnp.abs(point[2]) - size[1]
    face = trees.select(cap > side, (axial, cap), (radial, side))
    return trees.select((side > 0) & (cap > 0), direction(side * radial + cap * axial, axial), face)


def from_ellipsoid(
    point: jax.Array, size: jax.Array, steps: int = 12
) -> tuple[jax.Array, jax.Array]:
    """Finds the Lagrange multiplier by Newton's method on 1 / |x|, which is nearly linear in it.

    The multiplier is counted from its pole, at minus the least squared radius.
    """
    least = jnp.min(size)
    gaps = size**2 - least**2
    # Deep inside, a point on a plane of symmetry has two nearest points. This picks one.
    point = jnp.where(jnp.abs(point) < 1e-9 * least, 1e-9 * least, point)

    def improve(shift: jax.Array, _: None) -> tuple[jax.Array, None]:
        x = size * point / (gaps + shift)
        return shift + (jnp.sqrt(x @ x) - 1) * (x @ x) / (x @ (x / (gaps + shift))), None

    start = jnp.max(size * jnp.abs(point) - gaps)  # below the root, where no step overshoots
    # The root does not depend on it, and the derivative of `max` is NaN if XLA rounds it two ways.
    shift, _ = jax.lax.scan(improve, jax.lax.stop_gradient(start), length=steps, unroll=True)
    outward, length = direction(point / (gaps + shift), point)
    return outward, (shift - least**2) * length


def direction(vector: jax.Array, otherwise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The unit vector, or `otherwise` if it has none, and the length."""
    has_length = vector @ vector > 1e-24
    length = jnp.sqrt(jnp.where(has_length, vector @ vector, 1))
    return jnp.where(has_length, vector / length, otherwise), jnp.where(has_length, length, 0)
