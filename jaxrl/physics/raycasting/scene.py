"""One moment of a model as tables, which every pixel then reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from jaxrl._core.types import Tree
from jaxrl.physics.raycasting import inventory, optics, shapes, tendons, textures
from jaxrl.physics.raycasting.inventory import DEFAULT_RGBA, OPAQUE, Inventory, Item
from jaxrl.physics.raycasting.moment import Moment
from jaxrl.physics.raycasting.vectors import frame_along, to_local, to_world, unit

_GEOM = mujoco.mjtGeom
_SIZE_AXES = {
    _GEOM.mjGEOM_SPHERE: (0, 0, 0),
    _GEOM.mjGEOM_CAPSULE: (0, 0, 1),
    _GEOM.mjGEOM_CYLINDER: (0, 0, 1),
}
_PLAIN = {"emission": 0, "specular": 0.5, "shininess": 0.5}  # of a shape without a material
_SKY_MAT = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], np.float32)  # a cube map has y up
SKY_DISTANCE = 0.7  # of the far clipping plane's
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


class Scene(struct.PyTreeNode):
    """`centre` and `radius` are those of a sphere around every shape but the planes."""

    geoms: Geoms
    centre: jax.Array
    radius: jax.Array
    camera: optics.Camera
    mirrored_camera: optics.Camera
    lights: list[optics.Light]
    atlas: textures.Atlas
    inventory: Inventory = struct.field(pytree_node=False)
    is_orthographic: bool = struct.field(pytree_node=False)


def of(now: Moment, camera_id: int, height: int, width: int) -> Scene:
    known = inventory.of(now.model, any(name.endswith("_rgba") for name in now.fields))
    camera = optics.camera(now, camera_id, height, width)
    atlas, levels = _atlas(known, camera_id, height)
    geoms = _geoms(now, known, camera, levels)
    mirror = jax.tree.map(lambda x: x[known.mirror], geoms)
    face = mirror.pos + mirror.size[2] * mirror.mat[:, 2]
    solids = np.array([i for i, x in enumerate(known.items) if x.shape != shapes.PLANE], int)
    centre, radius = _enclose(geoms.pos[solids], geoms.radii[solids, 0])
    scene = Scene(
        geoms,
        centre,
        radius,
        camera,
        camera.mirrored(face, mirror.mat[:, 2]),
        [optics.light(now, number, camera) for number in known.lights],
        atlas,
        known,
        optics.is_orthographic(now.mj, camera_id),
    )
    return _in_32_bits(scene)


@functools.lru_cache(maxsize=16)
def _atlas(
    known: Inventory, camera_id: int, height: int
) -> tuple[textures.Atlas, dict[int, tuple[int, int]]]:
    """Without the levels of the skybox, often megabytes, that are finer than any pixel."""
    mj, finest = known.model.mj, {x.texture: 0 for x in known.items if x.texture >= 0}
    if known.skybox >= 0:
        half_angle = (
            math.radians(mj.vis.global_.fovy if camera_id < 0 else mj.cam_fovy[camera_id]) / 2
        )
        texels = mj.tex_width[known.skybox] * math.sin(half_angle) / height  # in a pixel, at least
        is_known = not optics.is_orthographic(mj, camera_id)
        finest.setdefault(known.skybox, int(math.log2(max(texels, 1))) * is_known)
    return textures.pack(mj, finest)


def _geoms(
    now: Moment, known: Inventory, camera: optics.Camera, levels: dict[int, tuple[int, int]]
) -> Geoms:
    mj, items = now.mj, known.items

    def column(of_item: Callable[[Item], object], of_sky: object) -> np.ndarray:
        return np.array([*map(of_item, items), of_sky])

    def material(name: str, plain: object, of_sky: object) -> np.ndarray:
        table = getattr(mj, f"mat_{name}")
        return column(lambda x: table[x.material] if x.material >= 0 else plain, of_sky)

    sky = map(jnp.asarray, (camera.pos, _SKY_MAT, [1.0] * 3, [known.skybox >= 0] * 3 + [1.0]))
    pos, mat, size, rgba = (
        jnp.append(x, y[None], axis=0) for x, y in zip(_solids(now, items), sky, strict=True)
    )
    shape, texture = (
        column(lambda x: x.shape, shapes.SKY),
        column(lambda x: x.texture, known.skybox),
    )
    is_cube = np.array([x >= 0 and textures.is_cube(mj, x) for x in texture])
    repeat = material("texrepeat", (0, 0), (0, 0))

    is_plane = shape == shapes.PLANE
    is_endless = is_plane[:, None] & (size[:, :2] <= 0)
    eye = jax.vmap(to_local)(mat, camera.pos[None] - pos)
    cell, slide = _plane_cells(mj, size, is_endless, repeat, eye)
    pos += jax.vmap(to_world)(mat[:, :, :2], slide)
    alpha = rgba[:, 3] * jnp.where(is_plane & (eye[:, 2] < 0), _BACK_ALPHA, 1)

    counts = np.where(is_cube[:, None] | (repeat <= 0), 1, repeat)
    is_uniform = material("texuniform", False, False).astype(bool)
    stretch = jnp.where(is_uniform[:, None] & (size > 0), size, 1).at[:, :2].multiply(counts)
    size = (
        size.at[:, :2].set(jnp.where(is_endless, jnp.inf, size[:, :2])).at[:, 2].multiply(~is_plane)
    )
    return Geoms(
        shape=jnp.asarray(shape),
        pos=pos,
        mat=mat,
        size=size,
        radii=_radii(shape, size),
        cell=jnp.where(
            is_plane[:, None],
            jnp.pad(cell, [(0, 0), (0, 1)], "edge"),
            2 * size / mj.vis.quality.numquads,
        ),
        label=jnp.asarray(
            column(lambda x: (x.number, inventory.SOURCES[x.source].value), (-1, -1))
        ),
        rgba=rgba.at[:, 3].set(alpha),
        emission=jnp.asarray(material("emission", _PLAIN["emission"], 1.0)),
        specular=jnp.asarray(material("specular", _PLAIN["specular"], 0.0)),
        shininess=128 * jnp.asarray(material("shininess", _PLAIN["shininess"], 0.0)),
        is_visible=alpha > 0,
        is_opaque=alpha >= OPAQUE,
        casts_shadow=(alpha > 0)
        & column(lambda x: x.source != "geom" or bool(mj.geom_castshadow[x.number]), False),
        levels=jnp.array([levels.get(x, (0, 0)) for x in texture]),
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


def _enclose(centres: jax.Array, radii: jax.Array) -> tuple[jax.Array, jax.Array]:
    low = jnp.min(centres - radii[:, None], axis=0, initial=jnp.inf)
    centre = (low + jnp.max(centres + radii[:, None], axis=0, initial=-jnp.inf)) / 2
    return centre, jnp.max(jnp.linalg.norm(centres - centre[None], axis=1) + radii, initial=0)


def _in_32_bits(tree: Tree) -> Tree:
    types = {"f": jnp.float32, "i": jnp.int32, "b": bool}
    return jax.tree.map(lambda x: jnp.asarray(x, types[x.dtype.kind]), tree)
