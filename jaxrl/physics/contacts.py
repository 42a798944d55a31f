"""Finds contacts: with MJX, and again as C MuJoCo does where MJX only approximates them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl._core import trees
from jaxrl._core.types import PyTree
from jaxrl.physics import geometry
from jaxrl.physics.geometry import Geom, Touch
from jaxrl.physics.layout import Layout, is_repeat
from jaxrl.physics.quiet import mjx

_PLANE, _SPHERE, _CAPSULE, _CYLINDER, _ELLIPSOID = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "SPHERE", "CAPSULE", "CYLINDER", "ELLIPSOID")
)


class _Slot(NamedTuple):
    touch: Touch  # as MJX found it
    margin: jax.Array
    is_second: jax.Array  # of its pair of geoms


def collide(m: mjx.Model, d: mjx.Data, layout: Layout) -> mjx.Data:
    """`mj_collision`. A slot without a contact has a distance beyond its margin."""
    if not d._impl.ncon:
        return d
    contact = _take(mjx.collision(m, d)._impl.contact, layout.source)
    contact = contact.replace(friction=jnp.maximum(contact.friction, mujoco.mjMINMU))
    if layout.geoms is not None:
        contact = contact.replace(**_refine(m, d, contact, layout.geoms)._asdict())
    return d.tree_replace({"_impl.contact": contact})


def _refine(m: mjx.Model, d: mjx.Data, contact: mjx.Contact, pairs: np.ndarray) -> Touch:
    kinds, margin = m.geom_type[pairs], contact.includemargin
    half_length = jnp.where(m.geom_type == _SPHERE, 0, m.geom_size[:, 1])
    geoms = Geom(d.geom_xpos, d.geom_xmat, m.geom_size, half_length)

    touch = Touch(contact.dist, contact.pos, contact.frame)
    slots = _Slot(touch, margin, jnp.asarray(is_repeat(pairs)))
    for (first, second), improve in _IMPROVEMENTS.items():
        if len(rows := np.flatnonzero((kinds == (first, second)).all(axis=1))):
            a, b = (_take(geoms, ids) for ids in pairs[rows].T)
            better = jax.vmap(improve)(a, b, _take(slots, rows))
            touch = jax.tree.map(lambda x, new, rows=rows: x.at[rows].set(new), touch, better)

    # A kernel skips a pair that is far apart in every lane, and drops one that always is.
    offset = d.geom_xpos[pairs[:, 1]] - d.geom_xpos[pairs[:, 0]]
    is_near = jnp.sum(offset**2, axis=1) < (m.geom_rbound[pairs].sum(axis=1) + margin) ** 2
    is_near |= kinds[:, 0] == _PLANE
    is_spare = is_repeat(pairs) & (kinds == _CAPSULE).all(axis=1)
    is_near &= ~is_spare | jax.vmap(geometry.are_parallel)(*(_take(geoms, x) for x in pairs.T))
    return touch._replace(dist=jnp.where(is_near, touch.dist, margin + 1))


def _take(tree: PyTree, rows: np.ndarray) -> PyTree:
    return jax.tree.map(lambda x: x[rows], tree)


def _capsule_on_plane(plane: Geom, capsule: Geom, slot: _Slot) -> Touch:
    """Points the friction pyramid along the capsule.

    MJX does that only for a capsule that leans by more than 30 degrees. A pyramid is not round,
    so a humanoid that lands on an upright shin would slide differently.
    """
    normal = plane.axis
    tangent = jnp.eye(3)[1]
    for guide in (jnp.eye(3)[0], capsule.axis):  # the last that is not along the normal
        lean = jnp.cross(normal, jnp.cross(guide, normal))
        leans = lean @ lean > (8 * jnp.finfo(lean.dtype).eps) ** 2
        tangent = jnp.where(leans, lean / jnp.sqrt(jnp.where(leans, lean @ lean, 1)), tangent)
    return slot.touch._replace(frame=jnp.stack([normal, tangent, jnp.cross(normal, tangent)]))


def _on_capsule(a: Geom, b: Geom, slot: _Slot) -> Touch:
    """MJX pads its divisors, which moves a contact by a thousandth of a capsule 3 cm long.

    It also finds only one contact of parallel capsules, which touch at each end of their overlap.
    """
    return geometry.capsules(a, b, jnp.where(slot.is_second, 1, -1))


def _capsule_on_cylinder(a: Geom, cylinder: Geom, slot: _Slot) -> Touch:
    """MJX takes ten steps of gradient descent. The capsule around the cylinder is a first test."""
    exact = geometry.between(
        *geometry.nearest_on_solid(a, cylinder, geometry.onto_cylinder), a.radius, 0
    )
    rough = geometry.between(*geometry.nearest_on_axes(a, cylinder), a.radius, cylinder.radius)
    return trees.select(rough.dist < slot.margin, exact, rough)


def _capsule_on_ellipsoid(a: Geom, ellipsoid: Geom, _: _Slot) -> Touch:
    return geometry.between(
        *geometry.nearest_on_solid(a, ellipsoid, geometry.onto_ellipsoid), a.radius, 0
    )


_IMPROVEMENTS: dict[tuple[int, int], Callable[[Geom, Geom, _Slot], Touch]] = {
    (_PLANE, _CAPSULE): _capsule_on_plane,
    (_SPHERE, _CAPSULE): _on_capsule,
    (_SPHERE, _CYLINDER): lambda a, b, _: geometry.ball_on(a, b, geometry.from_cylinder),
    (_SPHERE, _ELLIPSOID): lambda a, b, _: geometry.ball_on(a, b, geometry.from_ellipsoid),
    (_CAPSULE, _CAPSULE): _on_capsule,
    (_CAPSULE, _CYLINDER): _capsule_on_cylinder,
    (_CAPSULE, _ELLIPSOID): _capsule_on_ellipsoid,
}
