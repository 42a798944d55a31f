"""Recomputes the contacts that MJX only approximates, as C MuJoCo finds them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl import trees
from jaxrl.physics import geometry, support
from jaxrl.physics.geometry import Geom, Touch
from jaxrl.physics.quiet import mjx

_PLANE, _SPHERE, _CAPSULE, _CYLINDER, _ELLIPSOID = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "SPHERE", "CAPSULE", "CYLINDER", "ELLIPSOID")
)


def refine(m: Any, d: Any) -> Any:
    """MJX's data `d`, with the same slots for contacts and better values in them."""
    if not d._impl.ncon or any(_has_numeric(m, name) for name in support.CONTACT_CAPS):
        return d
    contact, pairs = d._impl.contact, _pairs(m, d)
    kinds, margin = m.geom_type[pairs], contact.includemargin
    is_repeat = np.append(False, (pairs[1:] == pairs[:-1]).all(axis=1))
    half_length = jnp.where(m.geom_type == _SPHERE, 0, m.geom_size[:, 1])
    geoms = Geom(d.geom_xpos, d.geom_xmat, m.geom_size, half_length)

    touch = Touch(contact.dist, contact.pos, contact.frame)
    for (first, second), improve in _IMPROVEMENTS.items():
        if len(slots := np.flatnonzero((kinds == (first, second)).all(axis=1))):
            operands = (_take(geoms, ids) for ids in pairs[slots].T)
            better = jax.vmap(improve)(*operands, _take(touch, slots), margin[slots])
            touch = jax.tree.map(lambda x, new, slots=slots: x.at[slots].set(new), touch, better)

    # A kernel skips a pair that is far apart in every lane, and drops one that always is.
    apart = d.geom_xpos[pairs[:, 1]] - d.geom_xpos[pairs[:, 0]]
    is_near = jnp.sum(apart**2, axis=1) < (m.geom_rbound[pairs].sum(axis=1) + margin) ** 2
    is_spare = is_repeat & (kinds == (_CAPSULE, _CYLINDER)).all(axis=1)
    dist = jnp.where((is_near | (kinds[:, 0] == _PLANE)) & ~is_spare, touch.dist, margin + 1)
    contact = contact.replace(dist=dist, pos=touch.pos, frame=touch.frame)
    return d.tree_replace({"_impl.contact": contact})


def _pairs(m: Any, d: Any) -> np.ndarray:
    """[slots, 2]: the geoms of each slot. They are constants, which MJX hands over as tracers."""
    blanks = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), (m, d))
    with jax.core.eval_context():
        return np.asarray(jax.jit(lambda m, d: mjx.collision(m, d)._impl.contact.geom)(*blanks))


def _has_numeric(m: Any, name: str) -> bool:
    return mjx.name2id(m, mujoco.mjtObj.mjOBJ_NUMERIC, name) >= 0


def _take(tree: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda x: x[rows], tree)


def _capsule_on_plane(plane: Geom, capsule: Geom, touch: Touch, margin: jax.Array) -> Touch:
    """Points the friction pyramid along the capsule.

    MJX does that only for a capsule that leans by more than 30 degrees. A pyramid is not round,
    so a humanoid that lands on an upright shin would slide differently.
    """
    normal = plane.axis
    lean = capsule.axis - normal * (normal @ capsule.axis)
    upright = jnp.where(jnp.abs(normal[0]) < 0.5, jnp.eye(3)[0], jnp.eye(3)[2])
    tangent, _ = geometry.direction(
        lean, geometry.direction(upright - normal * (normal @ upright), upright)[0]
    )
    return touch._replace(frame=jnp.stack([normal, tangent, jnp.cross(normal, tangent)]))


def _on_capsule(a: Geom, capsule: Geom, *_: Any) -> Touch:
    """MJX pads its divisors, which moves a contact by a thousandth of a capsule 3 cm long."""
    return geometry.between(*geometry.nearest_on_axes(a, capsule), a.radius, capsule.radius)


def _on_cylinder(a: Geom, cylinder: Geom, touch: Touch, margin: jax.Array) -> Touch:
    """MJX takes ten steps of gradient descent. The capsule around the cylinder is a first test."""
    exact = geometry.between(
        *geometry.nearest_on_solid(a, cylinder, geometry.onto_cylinder), a.radius, 0
    )
    rough = _on_capsule(a, cylinder)
    return trees.select(rough.dist < margin, exact, rough)


def _on_ellipsoid(a: Geom, ellipsoid: Geom, *_: Any) -> Touch:
    return geometry.between(
        *geometry.nearest_on_solid(a, ellipsoid, geometry.onto_ellipsoid), a.radius, 0
    )


_IMPROVEMENTS: dict[tuple[int, int], Callable[..., Touch]] = {
    (_PLANE, _CAPSULE): _capsule_on_plane,
    (_SPHERE, _CAPSULE): _on_capsule,
    (_SPHERE, _CYLINDER): _on_cylinder,
    (_SPHERE, _ELLIPSOID): _on_ellipsoid,
    (_CAPSULE, _CAPSULE): _on_capsule,
    (_CAPSULE, _CYLINDER): _on_cylinder,
    (_CAPSULE, _ELLIPSOID): _on_ellipsoid,
}
