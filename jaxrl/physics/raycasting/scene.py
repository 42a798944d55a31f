"""One moment of a model as tables, which every pixel then reads."""

from __future__ import annotations

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl._core.types import Tree
from jaxrl.physics.raycasting import geoms, inventory, optics, shapes, textures
from jaxrl.physics.raycasting.geoms import Geoms
from jaxrl.physics.raycasting.inventory import Inventory
from jaxrl.physics.raycasting.moment import Moment

SKY_DISTANCE = 0.7  # of the far clipping plane's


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
    table = geoms.of(now, known, camera.pos, levels)
    mirror = jax.tree.map(lambda x: x[known.mirror], table)
    face = mirror.pos + mirror.size[2] * mirror.mat[:, 2]
    solids = np.array([i for i, x in enumerate(known.items) if x.shape != shapes.PLANE], int)
    centre, radius = _enclose(table.pos[solids], table.radii[solids, 0])
    scene = Scene(
        table,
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
        fovy = mj.vis.global_.fovy if camera_id < 0 else mj.cam_fovy[camera_id]
        texels = mj.tex_width[known.skybox] * math.sin(math.radians(fovy) / 2) / height  # a pixel's
        is_flat = optics.is_orthographic(mj, camera_id)
        finest.setdefault(known.skybox, 0 if is_flat else int(math.log2(max(texels, 1))))
    return textures.pack(mj, finest)


def _enclose(centres: jax.Array, radii: jax.Array) -> tuple[jax.Array, jax.Array]:
    low = jnp.min(centres - radii[:, None], axis=0, initial=jnp.inf)
    centre = (low + jnp.max(centres + radii[:, None], axis=0, initial=-jnp.inf)) / 2
    return centre, jnp.max(jnp.linalg.norm(centres - centre[None], axis=1) + radii, initial=0)


def _in_32_bits(tree: Tree) -> Tree:
    types = {"f": jnp.float32, "i": jnp.int32, "b": bool}
    return jax.tree.map(lambda x: jnp.asarray(x, types[x.dtype.kind]), tree)
