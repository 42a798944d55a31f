"""The shapes of one moment, as a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics.raycasting import optics, shapes, tendons, textures
from jaxrl.physics.raycasting.inventory import DEFAULT_RGBA, OPAQUE, SOURCES, Inventory, Item
from jaxrl.physics.raycasting.moment import Moment
from jaxrl.physics.raycasting.vectors import frame_along, to_local, to_world, unit

_GEOM = mujoco.mjtGeom
_SIZE_AXES = {
    _GEOM.mjGEOM_SPHERE: (0, 0, 0),
    _GEOM.mjGEOM_CAPSULE: (0, 0, 1),
    _GEOM.mjGEOM_CYLINDER: (0, 0, 1),
}
_SKY_MAT = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], np.float32)  # a cube map has y up
_BACK_ALPHA = 0.3  # of a plane that is seen from behind


class Geoms(NamedTuple):
    """A row for each item of an `Inventory`, and then one for the sky."""

    shape: jax.Array
    pos: jax.Array  # [3]
    mat: jax.Array  # [3, 3]
    size: jax.Array  # [3], as `shapes` takes it
    radii: jax.Array  # [2], of the sphere around it, and of the cylinder about its z axis
    cell: jax.Array  # [3], the sides of the quadrilaterals that a plane or a box is made of
    label: jax.Array  # int [2], its number in the model and its `mjtObj`
    rgba: jax.Array  # [4]
    emission: jax.Array
    specular: jax.Array
    shininess: jax.Array  # the exponent
    is_visible: jax.Array
    is_opaque: jax.Array
    casts_shadow: jax.Array
    levels: jax.Array  # int [2], the first and last of its texture in the `Atlas`, or 0
    is_cube: jax.Array
    stretch: jax.Array  # [3], multiplies its texture's coordinates
    shift: jax.Array  # [2], is then added to those of a 2d one


def of(
    now: Moment, known: Inventory, eye: jax.Array, levels: Mapping[int, tuple[int, int]]
) -> Geoms:
    """As they are seen from the position `eye`. `levels` are those of each texture."""
    mj, rows = now.mj, (*known.items, Item(shapes.SKY, "", -1, -1, known.skybox))
    shape, materials = np.array([(x.shape, x.material) for x in rows]).T
    is_plane, is_cube = (
        shape == shapes.PLANE,
        np.array([x.texture >= 0 and textures.is_cube(mj, x.texture) for x in rows]),
    )

    def material(name: str, plain: object) -> np.ndarray:
        return np.array([*getattr(mj, f"mat_{name}"), plain])[materials]

    sky = map(jnp.asarray, (eye, _SKY_MAT, [1.0] * 3, [known.skybox >= 0] * 3 + [1.0]))
    parts = zip(_solids(now, known.items), sky, strict=True)
    pos, mat, size, rgba = (jnp.append(x, y[None], axis=0) for x, y in parts)
    eyes = jax.vmap(to_local)(mat, eye[None] - pos)
    alpha = rgba[:, 3] * jnp.where(is_plane & (eyes[:, 2] < 0), _BACK_ALPHA, 1)

    repeat, is_endless = material("texrepeat", (0, 0)), is_plane[:, None] & (size[:, :2] <= 0)
    stretch = jnp.where(material("texuniform", False).astype(bool)[:, None] & (size > 0), size, 1)
    stretch = stretch.at[:, :2].multiply(np.where(is_cube[:, None] | (repeat <= 0), 1, repeat))
    cell, slide = _plane_cells(mj, size, is_endless, repeat, eyes)
    size = jnp.column_stack([jnp.where(is_endless, jnp.inf, size[:, :2]), size[:, 2] * ~is_plane])
    casts = [x.source != "geom" or bool(mj.geom_castshadow[x.number]) for x in rows]
    return Geoms(
        shape=jnp.asarray(shape),
        pos=pos + jax.vmap(to_world)(mat[:, :, :2], slide),
        mat=mat,
        size=size,
        radii=_radii(shape, size),
        cell=jnp.where(is_plane[:, None], cell[:, (0, 1, 1)], 2 * size / mj.vis.quality.numquads),
        label=jnp.array([(x.number, int(SOURCES.get(x.source, -1))) for x in rows]),
        rgba=rgba.at[:, 3].set(alpha),
        emission=jnp.asarray(material("emission", 0.0)),
        specular=jnp.asarray(material("specular", 0.5)),
        shininess=128 * jnp.asarray(material("shininess", 0.5)),
        is_visible=alpha > 0,
        is_opaque=alpha >= OPAQUE,
        casts_shadow=(alpha > 0) & jnp.array(casts),
        levels=jnp.array([levels.get(x.texture, (0, 0)) for x in rows]),
        is_cube=jnp.asarray(is_cube),
        stretch=stretch,
        shift=-(is_endless.any(axis=1, keepdims=True) + is_endless * stretch[:, :2]) / 2,
    )


def _solids(now: Moment, items: tuple[Item, ...]) -> list[jax.Array]:
    """The position, orientation, size and colour of each item."""
    parts, places = [_rigid(now, "geom"), _rigid(now, "site")], {"geom": 0, "site": now.mj.ngeom}
    starts = {}
    for tendon in sorted({x.number for x in items if x.source == "tendon"}):
        starts[tendon] = sum(len(x[0]) for x in parts)
        parts.append(_tendon(now, tendon))
    rows = [
        starts[x.number] + x.piece if x.source == "tendon" else places[x.source] + x.number
        for x in items
    ]
    return [jnp.concatenate(x)[np.array(rows, int)] for x in zip(*parts, strict=True)]


def _rigid(now: Moment, source: str) -> tuple[jax.Array, ...]:
    axes = [_SIZE_AXES.get(_GEOM(x), (0, 1, 2)) for x in getattr(now.mj, f"{source}_type")]
    size = jnp.take_along_axis(now[f"{source}_size"], np.array(axes, int).reshape(-1, 3), axis=1)
    return (
        now[f"{source}_xpos"],
        now[f"{source}_xmat"].reshape(-1, 3, 3),
        size,
        _colours(now, source),
    )


def _tendon(now: Moment, tendon: int) -> tuple[jax.Array, ...]:
    mj, rgba = now.mj, _colours(now, "tendon")[tendon]
    ends = tendons.pieces(mj, tendon, now["site_xpos"], now["gravity"])
    halves = (ends[:, 1] - ends[:, 0]) / 2
    lengths = jnp.linalg.norm(halves, axis=1, keepdims=True)
    mat = jax.vmap(lambda x: frame_along(jnp.where(x.any(), unit(x), jnp.eye(3)[2])))(halves)
    size = jnp.pad(lengths, [(0, 0), (2, 0)], constant_values=mj.tendon_width[tendon])
    is_plain = (mj.tendon_matid[tendon] < 0) & (rgba == DEFAULT_RGBA).all()
    tint = is_plain * tendons.impedance(mj, tendon, now["site_xpos"])
    rgba = rgba.at[:3].add(tint * (mj.vis.rgba.constraint[:3] - rgba[:3]))
    return ends.mean(axis=1), mat, size, jnp.tile(rgba, (len(ends), 1))


def _colours(now: Moment, source: str) -> jax.Array:
    """A material's counts only where the element's own is the default."""
    own, materials = now[f"{source}_rgba"], getattr(now.mj, f"{source}_matid")
    given = jnp.append(now["mat_rgba"], DEFAULT_RGBA[None], axis=0)[materials]
    return jnp.where((own == DEFAULT_RGBA[None]).all(axis=1, keepdims=True), given, own)


def _plane_cells(
    mj: mujoco.MjModel, size: jax.Array, is_endless: jax.Array, repeat: np.ndarray, eye: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Their sides, and how far an endless plane slides to stay under the eye. Both [rows, 2]."""
    most, reach = mujoco.mjMAXPLANEGRID, 2.1 * optics.clipping(mj)[1]
    period = np.where(repeat > 0, 2 / np.where(repeat > 0, repeat, 1), reach / (most - 2))
    bounded = 2 * jnp.maximum(size[:, 2:], size[:, :2] / (most - 2))
    slide = 2 * period * jnp.round(eye[:, :2] / (2 * period))
    return jnp.where(is_endless, (reach + 2 * period) / most, bounded), is_endless * slide


def _radii(shape: np.ndarray, size: jax.Array) -> jax.Array:
    girth = jnp.where(
        shape == shapes.BOX, jnp.hypot(size[:, 0], size[:, 1]), size[:, :2].max(axis=1)
    )
    reach = jnp.where(shape == shapes.CAPSULE, girth + size[:, 2], jnp.hypot(girth, size[:, 2]))
    return jnp.stack([jnp.where(shape == shapes.ELLIPSOID, size.max(axis=1), reach), girth], axis=1)
