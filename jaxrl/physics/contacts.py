"""Recomputes the contacts that MJX only approximates, as C MuJoCo finds them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco

from jaxrl import trees

_PLANE, _SPHERE, _CAPSULE, _CYLINDER, _ELLIPSOID = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "SPHERE", "CAPSULE", "CYLINDER", "ELLIPSOID")
)
_HALVINGS = 12

_Projection = Callable[[jax.Array, jax.Array], jax.Array]
"""From a point and a solid's size to the nearest point of that solid, in the solid's frame."""


class _Geom(NamedTuple):
    kind: jax.Array
    centre: jax.Array  # (3,)
    axes: jax.Array  # (3, 3), as columns
    size: jax.Array  # (3,)
    bound: jax.Array  # the radius of a ball that holds it, or 0 for a plane

    @property
    def axis(self) -> jax.Array:
        return self.axes[:, 2]

    @property
    def radius(self) -> jax.Array:
        return self.size[0]

    @property
    def half_length(self) -> jax.Array:
        return jnp.where(self.kind == _SPHERE, 0, self.size[1])


class _Touch(NamedTuple):
    dist: jax.Array
    pos: jax.Array  # (3,)
    frame: jax.Array  # (3, 3): the normal, from the first geom to the second, then two tangents


def refine(m: Any, d: Any) -> Any:
    """MJX's data `d`, with the same slots for contacts and better values in them."""
    contact = d._impl.contact
    if not d._impl.ncon:
        return d
    geoms = _Geom(jnp.asarray(m.geom_type), d.geom_xpos, d.geom_xmat, m.geom_size, m.geom_rbound)
    first, second = (jax.tree.map(lambda x, i=i: x[i], geoms) for i in contact.geom.T)
    is_repeat = (contact.geom == jnp.roll(contact.geom, 1, axis=0)).all(axis=1).at[0].set(False)

    solids = _SOLIDS.keys() & set(m.geom_type[(m.geom_contype | m.geom_conaffinity) != 0])
    one = functools.partial(_refine_one, solids=sorted(solids))
    touch = _Touch(contact.dist, contact.pos, contact.frame)
    touch = jax.vmap(one)(touch, first, second, contact.includemargin, is_repeat)
    return d.tree_replace({"_impl.contact": contact.replace(**touch._asdict())})


def _refine_one(
    touch: _Touch, a: _Geom, b: _Geom, margin: jax.Array, is_repeat: jax.Array, solids: list[int]
) -> _Touch:
    along = _frame_along(touch.frame[0], b.axis)
    is_lying = (a.kind == _PLANE) & (b.kind == _CAPSULE)
    touch = touch._replace(frame=jnp.where(is_lying, along, touch.frame))

    # MJX pads its divisors, which moves the contact of a capsule 3 cm long by a thousandth of that.
    is_round = (a.kind == _SPHERE) | (a.kind == _CAPSULE)
    as_capsules = _between(*_nearest_on_axes(a, b), a.radius, b.radius)
    touch = trees.select(is_round & (b.kind == _CAPSULE), as_capsules, touch)
    for kind in solids:  # MJX takes ten steps of gradient descent, from one or two starts
        exact = _between(*_nearest_on_solid(a, b, _SOLIDS[kind]), a.radius, jnp.zeros(()))
        if kind == _CYLINDER:  # the capsule around it is a cheaper first test
            exact = trees.select(as_capsules.dist < margin, exact, as_capsules)
        exact = exact._replace(dist=jnp.where(is_repeat, margin + 1, exact.dist))
        touch = trees.select(is_round & (b.kind == kind), exact, touch)

    # A kernel skips a pair that is far apart in every lane, and drops one that always is.
    apart, reach = b.centre - a.centre, a.bound + b.bound + margin
    is_near = (a.kind == _PLANE) | (apart @ apart < reach**2)
    return touch._replace(dist=jnp.where(is_near, touch.dist, margin + 1))


def _frame_along(normal: jax.Array, axis: jax.Array) -> jax.Array:
    """Points the friction pyramid of a capsule on a plane along the capsule.

    MJX does that only for a capsule that leans by more than 30 degrees. A pyramid is not round,
    so a humanoid that lands on an upright shin would slide differently.
    """
    lean = axis - normal * (normal @ axis)
    upright = jnp.where(jnp.abs(normal[0]) < 0.5, jnp.eye(3)[0], jnp.eye(3)[2])
    tangent, _ = _direction(lean, _direction(upright - normal * (normal @ upright), upright)[0])
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)])


def _between(
    centre: jax.Array, other: jax.Array, radius: jax.Array, other_radius: jax.Array
) -> _Touch:
    """The contact of two balls."""
    normal, length = _direction(other - centre, jnp.eye(3)[0])
    dist = length - radius - other_radius
    guide = jnp.where(jnp.abs(normal[1]) < 0.5, jnp.eye(3)[1], jnp.eye(3)[2])
    tangent = guide - normal * (normal @ guide)
    tangent /= jnp.sqrt(tangent @ tangent)
    frame = jnp.stack([normal, tangent, jnp.cross(normal, tangent)])
    return _Touch(dist, centre + normal * (radius + dist / 2), frame)


def _nearest_on_axes(a: _Geom, b: _Geom) -> tuple[jax.Array, jax.Array]:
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


def _nearest_on_solid(a: _Geom, solid: _Geom, project: _Projection) -> tuple[jax.Array, jax.Array]:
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


def _onto_cylinder(point: jax.Array, size: jax.Array) -> jax.Array:
    shrink = size[0] / jnp.sqrt(jnp.maximum(point[:2] @ point[:2], size[0] ** 2))
    return jnp.append(shrink * point[:2], jnp.clip(point[2], -size[1], size[1]))


def _onto_ellipsoid(point: jax.Array, size: jax.Array) -> jax.Array:
    """Finds the Lagrange multiplier by Newton's method on 1 / |x|, which is nearly linear in it."""
    size = jnp.where(size > 0, size, 1)  # other shapes pass through here, and must stay finite

    def improve(multiplier: jax.Array, _: None) -> tuple[jax.Array, None]:
        x = size * point / (size**2 + multiplier)
        square, fall = (
            jnp.maximum(x @ x, 1e-12),
            jnp.maximum(x @ (x / (size**2 + multiplier)), 1e-12),
        )
        return jnp.maximum(multiplier + (jnp.sqrt(square) - 1) * square / fall, 0), None

    multiplier, _ = jax.lax.scan(improve, jnp.zeros_like(size[0]), length=5, unroll=True)
    return size**2 * point / (size**2 + multiplier)


_SOLIDS: dict[int, _Projection] = {_CYLINDER: _onto_cylinder, _ELLIPSOID: _onto_ellipsoid}


def _direction(vector: jax.Array, otherwise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The unit vector, or `otherwise` if it has none, and the length."""
    has_length = vector @ vector > 1e-24
    length = jnp.sqrt(jnp.where(has_length, vector @ vector, 1))
    return jnp.where(has_length, vector / length, otherwise), jnp.where(has_length, length, 0)
