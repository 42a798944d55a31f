"""Geoms, the touches between them, and nearest points."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Tree

FAR = 1e10
"""The distance of a touch that is not there."""

_PARALLEL = 1e-4  # the sine below which C MuJoCo takes two axes to be so


class Geom(NamedTuple):
    centre: jax.Array  # (3,)
    axes: jax.Array  # (3, 3), as columns
    size: jax.Array  # (3,)

    @property
    def axis(self) -> jax.Array:
        return self.axes[:, 2]

    @property
    def radius(self) -> jax.Array:
        return self.size[0]

    @property
    def segment(self) -> "Segment":
        """The middle of a capsule or cylinder."""
        return Segment(self.centre, self.axis, self.size[1])

    def to_local(self, point: jax.Array) -> jax.Array:
        return (point - self.centre) @ self.axes

    def frame_of(self, other: Self) -> tuple[Self, Self]:
        """This geom and another, in this one's frame. Its zeros and ones cost a kernel nothing."""
        origin = self._replace(centre=jnp.zeros(3), axes=jnp.eye(3))
        return origin, other._replace(
            centre=self.to_local(other.centre), axes=self.axes.T @ other.axes
        )


class Segment(NamedTuple):
    centre: jax.Array  # (3,)
    axis: jax.Array  # (3,), a unit vector
    half_length: jax.Array


class Touch(NamedTuple):
    """Points at which two geoms may be in contact."""

    dist: jax.Array  # (n,), negative where they overlap
    pos: jax.Array  # (n, 3), midway between the surfaces
    normal: jax.Array  # (n, 3), from the first geom to the second
    tangent: jax.Array  # (n, 3)


def touches(
    dist: jax.Array, pos: jax.Array, normal: jax.Array, tangent: jax.Array | None = None
) -> Touch:
    """From one distance or several. The default tangent is that of `mju_makeFrame`."""
    if tangent is None:
        is_level = jnp.abs(normal[..., 1]) < 0.5
        guide = jnp.stack([jnp.zeros_like(is_level), is_level, ~is_level], axis=-1)
        tangent = guide - normal * jnp.sum(normal * guide, axis=-1, keepdims=True)
        tangent *= jax.lax.rsqrt(jnp.sum(tangent**2, axis=-1, keepdims=True))
    dist = jnp.atleast_1d(dist)
    return Touch(dist, *(jnp.broadcast_to(x, (len(dist), 3)) for x in (pos, normal, tangent)))


def touches_in(frame: Geom, dist: jax.Array, pos: jax.Array, normal: jax.Array) -> Touch:
    """`touches`, from positions, (n, 3), and normals in a geom's frame."""
    return touches(dist, frame.centre[None] + pos @ frame.axes.T, normal @ frame.axes.T)


def nothing(count: int) -> Touch:
    return Touch(jnp.full(count, FAR), *jnp.zeros((3, count, 3)))


def join(*parts: Tree) -> Tree:
    return jax.tree.map(lambda *xs: jnp.concatenate(xs), *parts)


def least(keys: jax.Array, options: Tree) -> Tree:
    """The first of `options`, along their leading axes, with the least key."""
    best, chosen = keys[0], jax.tree.map(lambda x: x[0], options)
    for i in range(1, len(keys)):
        option = jax.tree.map(lambda x, i=i: x[i], options)
        best, chosen = trees.select(keys[i] < best, (keys[i], option), (best, chosen))
    return chosen


def sign(x: ArrayLike) -> jax.Array:
    """1 or -1, also at zero."""
    return jnp.where(jnp.less(x, 0), -1.0, 1.0)


def divide(x: ArrayLike, y: jax.Array) -> jax.Array:
    """x / y, which is large but finite where y is zero, as is its derivative."""
    return jnp.divide(x, jnp.where(jnp.abs(y) > 1e-15, y, 1e-15))


def direction(vector: jax.Array, otherwise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The unit vector, or `otherwise` if it has none, and the length."""
    has_length = vector @ vector > 1e-24
    length = jnp.sqrt(jnp.where(has_length, vector @ vector, 1))
    unit = jnp.where(has_length, vector * (1 / length), otherwise)
    return unit, jnp.where(has_length, length, 0)


def nearest_on_segments(a: Segment, b: Segment, end: int = -1) -> tuple[jax.Array, jax.Array]:
    """Their closest points. Parallel ones meet towards that `end` of `a`, 1 or -1."""
    offset, cosine, across = b.centre - a.centre, a.axis @ b.axis, jnp.cross(a.axis, b.axis)
    on_a, on_b, is_skew = offset @ a.axis, offset @ b.axis, ~are_parallel(a, b)
    crossing = jnp.cross(offset, b.axis) @ across / jnp.where(is_skew, across @ across, 1)

    s = jnp.clip(jnp.where(is_skew, crossing, end * a.half_length), -a.half_length, a.half_length)
    t = jnp.clip(s * cosine - on_b, -b.half_length, b.half_length)
    s = jnp.clip(t * cosine + on_a, -a.half_length, a.half_length)
    return a.centre + s * a.axis, b.centre + t * b.axis


def are_parallel(a: Segment, b: Segment) -> jax.Array:
    across = jnp.cross(a.axis, b.axis)
    return across @ across <= _PARALLEL**2


# Each of these takes a point and a solid's size, in the solid's frame. It returns the outward
# normal nearest the point, and the point's distance, which is negative inside.


def from_box(point: jax.Array, size: jax.Array) -> tuple[jax.Array, jax.Array]:
    heights = jnp.abs(point) - size
    face = least(-heights, (jnp.diag(jnp.where(point > 0, 1.0, -1.0)), heights))
    outside = direction(point - jnp.clip(point, -size, size), face[0])
    return trees.select(outside[1] > 0, outside, face)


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

    The multiplier is counted from its pole, at minus the least squared radius. This serves an
    ellipse too.
    """
    narrowest = jnp.min(size)
    gaps = size**2 - narrowest**2
    # Deep inside, a point on a plane of symmetry has two nearest points. This picks one.
    point = jnp.where(jnp.abs(point) < 1e-9 * narrowest, 1e-9 * narrowest, point)

    def improve(shift: jax.Array, _: None) -> tuple[jax.Array, None]:
        inverse = 1 / (gaps + shift)
        x = size * point * inverse
        return shift + (jnp.sqrt(x @ x) - 1) * (x @ x) / (x @ (x * inverse)), None

    start = jnp.max(size * jnp.abs(point) - gaps)  # below the root, where no step overshoots
    # The root does not depend on it, and the derivative of `max` is NaN if XLA rounds it two ways.
    shift, _ = jax.lax.scan(improve, jax.lax.stop_gradient(start), length=steps - 1)
    shift, _ = improve(jax.lax.stop_gradient(shift), None)
    outward, length = direction(point / (gaps + shift), point)
    return outward, (shift - narrowest**2) * length
