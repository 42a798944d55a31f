"""A site as a volume: whether a point is in it, and whether a ray meets it."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

_GEOM = mujoco.mjtGeom

_Slabs = list[tuple[list[int], jax.Array, jax.Array | float]]
"""A convex piece: where, for each (axes, radii, lift), |(x - lift * z)[axes] / radii| <= 1."""


def contains(shape: int, size: jax.Array, point: jax.Array) -> jax.Array:
    """`point` is in the site's frame."""

    def holds(axes: list[int], radii: jax.Array, lift: jax.Array | float) -> jax.Array:
        return jnp.sum((point.at[2].add(-lift)[np.array(axes)] / radii) ** 2) < 1

    pieces = [jnp.array([holds(*slab) for slab in piece]).all() for piece in _pieces(shape, size)]
    return jnp.array(pieces).any()


def meets(shape: int, size: jax.Array, origin: jax.Array, heading: jax.Array) -> jax.Array:
    """Whether the ray from `origin` along `heading`, both in the site's frame, meets it."""

    def span(
        axes: list[int], radii: jax.Array, lift: jax.Array | float
    ) -> tuple[jax.Array, jax.Array]:
        x, v = (y[np.array(axes)] / radii for y in (origin.at[2].add(-lift), heading))
        speed = jnp.maximum(v @ v, 1e-20)  # a ray along a slab stays in it, or out, for very long
        middle = -(x @ v) / speed
        room = 1 - jnp.sum((x + middle * v) ** 2)
        half = jnp.sign(room) * jnp.sqrt(jnp.abs(room) / speed)
        return middle - half, middle + half

    def crosses(piece: _Slabs) -> jax.Array:
        entries, exits = zip(*(span(*slab) for slab in piece), strict=True)
        return jnp.array([0, *entries]).max() <= jnp.array(exits).min()

    return jnp.array([crosses(piece) for piece in _pieces(shape, size)]).any()


def _pieces(shape: int, size: jax.Array) -> list[_Slabs]:
    """The shape as a union."""
    everywhere = [0, 1, 2]
    cylinder: _Slabs = [([0, 1], size[:1], 0.0), ([2], size[1:2], 0.0)]
    match _GEOM(shape):
        case _GEOM.mjGEOM_SPHERE:
            return [[(everywhere, size[:1], 0)]]
        case _GEOM.mjGEOM_ELLIPSOID:
            return [[(everywhere, size, 0)]]
        case _GEOM.mjGEOM_CYLINDER:
            return [cylinder]
        case _GEOM.mjGEOM_CAPSULE:
            return [cylinder, [(everywhere, size[:1], -size[1])], [(everywhere, size[:1], size[1])]]
        case _GEOM.mjGEOM_BOX:
            return [[([axis], size[axis], 0) for axis in everywhere]]
    raise NotImplementedError("the site of a touch or contact sensor must have a primitive shape")
