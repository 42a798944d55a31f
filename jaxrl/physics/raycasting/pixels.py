"""The colour, the depth and the label of one pixel."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import fuse
from jaxrl._core import trees
from jaxrl.physics.raycasting import casting, optics, shading, shapes
from jaxrl.physics.raycasting.casting import Beam, Hits
from jaxrl.physics.raycasting.optics import Camera
from jaxrl.physics.raycasting.scene import SKY_DISTANCE, Scene
from jaxrl.physics.raycasting.shapes import Ray
from jaxrl.physics.raycasting.tables import row as read
from jaxrl.physics.raycasting.vectors import dot

_CENTRE = np.array([[0.5, 0.5]])
_FOUR_SAMPLES = np.array([[7, 3], [5, 7], [3, 1], [1, 5]]) / 8  # OpenGL's, in rows and columns
_STRAY = 0.45  # pixels: no sample is further from the centre


class _Samples(NamedTuple):
    """For each: how far along its ray it has come, and its share of the pixel still to fill."""

    t: jax.Array
    weight: jax.Array


class _Progress(NamedTuple):
    """The samples go through transparent shapes, and then those that met the mirror go on in it."""

    colour: jax.Array
    samples: _Samples
    reflected: _Samples
    is_mirrored: jax.Array


def colour(row: jax.Array, column: jax.Array, scene: Scene) -> jax.Array:
    """uint8 [3]. As in multisampling, a shape is shaded once for all the samples that hit it."""
    mj, offsets = scene.inventory.model.mj, _offsets(scene)
    count, (near, _) = len(offsets), optics.clipping(mj)
    may_reflect = _may_reflect(scene, _beam(scene, scene.mirrored_camera, row, column, offsets))

    def layer(done: _Progress) -> _Progress:
        camera = trees.select(done.is_mirrored, scene.mirrored_camera, scene.camera)
        beam = _beam(scene, camera, row, column, offsets)
        limit = jnp.full(count, _background(scene, beam.axis))
        skip = jnp.where(done.is_mirrored, scene.inventory.mirror, -1)
        hits = casting.first_hits(scene, beam, scene.geoms.is_visible, done.samples.t, limit, skip)
        is_lost = done.is_mirrored & (hits.geom == len(scene.inventory.items))  # it shows no sky
        done = done._replace(samples=_Samples(hits.t, jnp.where(is_lost, 0, done.samples.weight)))
        _, done = jax.lax.while_loop(
            lambda x: x[0].any(),
            lambda x: _shade_one(scene, camera, beam, hits, *x),
            (done.samples.weight > 0, done),
        )
        reflection = done._replace(samples=done.reflected, is_mirrored=jnp.array(True))
        goes_on = done.is_mirrored | ~may_reflect | (done.samples.weight > 0).any()
        return trees.select(goes_on, done, reflection)

    start = _Samples(jnp.full(count, near, float), jnp.full(count, 1 / count, float))
    first = _Progress(jnp.zeros(3), start, _Samples(*jnp.zeros((2, count))), jnp.array(False))
    last = jax.lax.while_loop(lambda x: (x.samples.weight > 0).any(), layer, first)
    return (255 * jnp.clip(last.colour, 0, 1) + 0.5).astype(jnp.uint8)


def depth(row: jax.Array, column: jax.Array, scene: Scene) -> jax.Array:
    """The distance along the camera's axis to the first shape that is opaque."""
    beam = _beam(scene, scene.camera, row, column, _offsets(scene)[:1])
    near = jnp.full(1, optics.clipping(scene.inventory.model.mj)[0])
    limit = _background(scene, beam.axis)[None]
    return casting.first_hits(scene, beam, scene.geoms.is_opaque, near, limit).t[0]


def label(row: jax.Array, column: jax.Array, scene: Scene) -> jax.Array:
    """int32 [2]: the number and the type of the first element, or -1 and -1."""
    beam = _beam(scene, scene.camera, row, column, _CENTRE)
    near, far = jnp.array(optics.clipping(scene.inventory.model.mj))[:, None]
    return read(
        scene.geoms.label,
        casting.first_hits(scene, beam, scene.geoms.is_visible, near, far).geom[0],
    )


def _offsets(scene: Scene) -> np.ndarray:
    return _FOUR_SAMPLES if scene.inventory.model.mj.vis.quality.offsamples else _CENTRE


def _beam(
    scene: Scene, camera: Camera, row: jax.Array, column: jax.Array, offsets: np.ndarray
) -> Beam:
    def ray(offset: jax.Array | np.ndarray) -> Ray:
        return camera.ray(jnp.stack([row, column]) + offset, scene.is_orthographic)

    sides = scene.camera.right, scene.camera.down
    stray = _STRAY * jnp.maximum(*map(jnp.linalg.norm, sides))
    margins = (stray, 0.0) if scene.is_orthographic else (0.0, stray)
    return Beam(jax.vmap(ray)(offsets), ray(_CENTRE[0]), *margins)


def _may_reflect(scene: Scene, beam: Beam) -> jax.Array:
    """Whether the mirror may show anything along a beam. Most of a floor does not."""
    known = scene.inventory
    has_walls = any(x != known.mirror for x in known.runs.get(shapes.PLANE, ()))
    return (casting.nears_solids(scene, beam) | has_walls) & (known.mirror >= 0)


def _background(scene: Scene, ray: Ray) -> jax.Array:
    """The depth of the skybox, an upright cylinder around the camera, or of the far plane."""
    _, far = optics.clipping(scene.inventory.model.mj)
    if scene.inventory.skybox < 0:
        return jnp.asarray(far, float)
    centred = ray._replace(origin=ray.origin - scene.camera.pos)
    return shapes.SHAPES[shapes.SKY].span(jnp.full(3, SKY_DISTANCE * far), centred)[1]


def _shade_one(
    scene: Scene, camera: Camera, beam: Beam, hits: Hits, is_pending: jax.Array, done: _Progress
) -> tuple[jax.Array, _Progress]:
    """Adds the colour of one of the shapes that pending samples hit, at the pixel's centre."""
    number = fuse.tile_max(jnp.where(is_pending, hits.geom, -1).max())
    covers = is_pending & (hits.geom == number)
    shares = covers / covers.sum()
    # In perspective, it is the reciprocal of a plane's depth that is linear across the image.
    t = dot(shares, hits.t) if scene.is_orthographic else 1 / dot(shares, 1 / hits.t)
    steps = jnp.stack([camera.down, camera.right]) * (1 if scene.is_orthographic else t)
    rgb, normal = shading.shade(
        scene, shading.Fragment(number, beam.axis, t, steps, camera.pos, done.is_mirrored)
    )

    geom, weight = read(scene.geoms, number), done.samples.weight
    through = jnp.where(geom.is_opaque, 0, (1 - geom.rgba[3]) ** 2)  # MuJoCo blends it twice
    share = jnp.where(covers, weight, 0).sum() * (1 - through)
    is_on_top = dot(normal, geom.mat[:, 2]) > 0.5  # a box's other faces do not reflect
    reflects = (number == scene.inventory.mirror) & geom.is_opaque & is_on_top
    return is_pending & ~covers, done._replace(
        colour=done.colour + jnp.where(share > 0, share * rgb, 0),
        samples=done.samples._replace(weight=jnp.where(covers, through * weight, weight)),
        reflected=trees.select(covers & reflects, done.samples, done.reflected),
    )
