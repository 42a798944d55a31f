"""The colour of a point on a shape, by OpenGL's fixed lighting as MuJoCo sets it up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl._core import trees
from jaxrl._core.types import Tree
from jaxrl.physics.raycasting import casting, optics, shapes, textures
from jaxrl.physics.raycasting.geoms import Geoms
from jaxrl.physics.raycasting.optics import Light
from jaxrl.physics.raycasting.scene import SKY_DISTANCE, Scene
from jaxrl.physics.raycasting.shapes import SHAPES, Ray, Shape
from jaxrl.physics.raycasting.tables import row
from jaxrl.physics.raycasting.vectors import TINY, dot, to_local, to_world, unit

_UNLIT = 0.3  # the ambient light of a model that has no other


class Fragment(NamedTuple):
    """What a pixel sees of one shape.

    Attributes:
      number: the shape's row in `Geoms`.
      ray: the pixel's, which meets the shape at `t`.
      steps: [2, 3], from there to the rays of the next pixel down and across.
      eye: the camera's position.
      is_mirrored: whether it is seen in the mirror.
    """

    number: jax.Array
    ray: Ray
    t: jax.Array
    steps: jax.Array
    eye: jax.Array
    is_mirrored: jax.Array


def shade(scene: Scene, fragment: Fragment) -> tuple[jax.Array, jax.Array]:
    """Its colour [3] from 0 to 1, and its normal."""
    known, point = scene.inventory, fragment.ray.at(fragment.t)
    geom: Geoms = row(scene.geoms, fragment.number)
    if known.mirror >= 0:
        reflectance = known.model.mj.mat_reflectance[known.items[known.mirror].material]
        geom = geom._replace(rgba=geom.rgba * jnp.where(fragment.is_mirrored, reflectance, 1))
    local = to_local(geom.mat, point - geom.pos)
    normal = _by_shape(geom, [*known.runs, shapes.SKY], lambda x: x.normal(geom.size, local))
    normal = unit(to_world(geom.mat, normal))

    is_sky = geom.shape == shapes.SKY
    light = jax.lax.cond(
        is_sky, lambda: geom.rgba[:3], lambda: _light(scene, geom, fragment, local, normal)
    )
    colour = jnp.minimum(light * _texture(scene, geom, fragment, local, normal), 1)
    return _hazy(scene, fragment, colour) if known.horizon >= 0 else colour, normal


def _by_shape(geom: Geoms, among: Iterable[int], function: Callable[[Shape], Tree]) -> Tree:
    first, *others = among
    result = function(SHAPES[first])
    for shape in others:
        result = trees.select(geom.shape == shape, function(SHAPES[shape]), result)
    return result


def _light(
    scene: Scene, geom: Geoms, fragment: Fragment, local: jax.Array, normal: jax.Array
) -> jax.Array:
    """Each light that casts shadows is drawn in a pass of its own, which saturates on its own."""
    known, point = scene.inventory, fragment.ray.at(fragment.t)
    pairs = list(zip(scene.lights, map(known.casts_shadow, known.lights), strict=True))
    shadowing = [light for light, casts in pairs if casts]

    def passes(point: jax.Array) -> jax.Array:
        lit = functools.partial(_blinn_phong, geom, point, normal, unit(fragment.eye - point))
        glow = (geom.emission + _UNLIT * (not pairs)) * geom.rgba[:3]
        first = sum((lit(light) for light, casts in pairs if not casts), glow)
        return jnp.minimum(jnp.stack([first, *map(lit, shadowing)]), 1)

    colours = passes(point)
    if known.runs.keys() & {shapes.PLANE, shapes.BOX}:
        local = jnp.clip(local, -geom.size, geom.size)  # a pixel's centre may be past the edge
        corners, weights = _triangle(geom, local)
        blend = jnp.sum(weights[:, None, None] * jax.vmap(passes)(corners), axis=0)
        is_flat = (geom.shape == shapes.PLANE) | (geom.shape == shapes.BOX)
        colours = jnp.where(is_flat, blend, colours)
        point = jnp.where(is_flat, geom.pos + to_world(geom.mat, local), point)
    total, receives = colours[0], geom.is_opaque & ~fragment.is_mirrored
    for light, colour in zip(shadowing, colours[1:], strict=True):
        matters = receives & (colour.sum() > 0)
        total += jnp.where(
            _is_in_shadow(scene, light, fragment.number, point, normal, matters), 0, colour
        )
    return jnp.where(receives, total, jnp.minimum(total, 1))


def _triangle(geom: Geoms, local: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The corners [3, 3] around a point of a face, and their weights: OpenGL lights only those."""
    face = jnp.where(geom.shape == shapes.BOX, jnp.argmax(jnp.abs(local / geom.size)), 2)
    first, second = (
        jnp.arange(3) == x for x in (jnp.where(face == 0, 1, 0), jnp.where(face == 2, 1, 2))
    )
    low = jnp.floor(local / geom.cell) * geom.cell
    low, high = jnp.maximum(low, -geom.size), jnp.minimum(low + geom.cell, geom.size)
    shares = (local - low) / (high - low + TINY)
    x, y = (jnp.where(axis, shares, 0).sum() for axis in (first, second))

    def corner(is_high: jax.Array) -> jax.Array:
        point = jnp.where(first | second, jnp.where(is_high, high, low), local)
        return geom.pos + to_world(geom.mat, point)

    weights = jnp.stack([jnp.minimum(x, 1 - y), jnp.minimum(y, 1 - x), jnp.abs(x + y - 1)])
    return jnp.stack([corner(first), corner(second), corner(x + y > 1)]), weights


def _blinn_phong(
    geom: Geoms, point: jax.Array, normal: jax.Array, to_eye: jax.Array, light: Light
) -> jax.Array:
    to_light, strength = -light.mat[:, 2], jnp.ones(())
    if light.spot:
        distance = jnp.linalg.norm(light.pos - point)
        to_light = (light.pos - point) * (1 / distance)
        cosine = -dot(to_light, light.mat[:, 2])
        fading = dot(light.spot.attenuation, jnp.stack([1, distance, distance**2]))
        strength = jnp.where(
            cosine >= light.spot.least_cosine, _power(cosine, light.spot.exponent) / fading, 0
        )
    facing = dot(normal, to_light)
    gleam = jnp.where(facing > 0, _power(dot(normal, unit(to_light + to_eye)), geom.shininess), 0)
    matt = (light.ambient + jnp.maximum(facing, 0) * light.diffuse) * geom.rgba[:3]
    return strength * (matt + gleam * geom.specular * light.specular)


def _power(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """For a cosine, by short series of the logarithm and of exp. Far from 1, it hardly matters."""
    s = (1 - x) / (1 + jnp.abs(x))
    y = exponent * s * (0.25 + s**2 * (0.25 / 3 + s**2 * 0.1))  # -log(x ** exponent) / 8
    return (1 / (1 + y * (1 + y * (0.5 + y / 6)))) ** 8


def _is_in_shadow(
    scene: Scene,
    light: Light,
    own: jax.Array,
    point: jax.Array,
    normal: jax.Array,
    matters: jax.Array,
) -> jax.Array:
    """There are shadows only within the square that the light's shadow map covers."""
    x, y, depth = to_local(light.mat, point - light.pos)
    reach = light.shadow_reach * (depth if light.spot else 1)
    is_covered = matters & (jnp.abs(x) < reach) & (jnp.abs(y) < reach) & (depth > 0)
    ray = Ray(point, light.pos - point if light.spot else -depth * light.mat[:, 2])
    length = 1 - optics.clipping(scene.inventory.model.mj)[0] / depth
    faces_away = dot(normal, ray.direction) <= 0
    is_blocked = functools.partial(casting.is_blocked, scene, ray, length, own)
    return jax.lax.cond(is_covered & ~faces_away, is_blocked, lambda: is_covered)


def _texture(
    scene: Scene, geom: Geoms, fragment: Fragment, local: jax.Array, normal: jax.Array
) -> jax.Array:
    flat, cubes = (scene.inventory.textured(cube=x) for x in (False, True))
    if not flat + cubes:
        return jnp.ones(3)

    def flat_uv(shape: Shape, local: jax.Array) -> tuple[jax.Array, jax.Array]:
        uv = shape.uv(shape.unscaled(geom.size, local)) * geom.stretch[:2] + geom.shift
        return uv - jnp.floor(uv), jnp.array(0)

    def cube_uv(shape: Shape, local: jax.Array) -> tuple[jax.Array, jax.Array]:
        return textures.cube_uv(shape.unscaled(geom.size, local) * geom.stretch)

    def on_surface(step: jax.Array) -> jax.Array:
        direction = fragment.ray.direction
        return to_local(geom.mat, step - direction * (dot(normal, step) / dot(normal, direction)))

    def locate(mapping: Callable[..., Tree], shape: Shape) -> tuple[jax.Array, ...]:
        uv, linear, face = jax.linearize(functools.partial(mapping, shape), local, has_aux=True)
        return face, uv, jnp.stack([linear(on_surface(x)) for x in fragment.steps])

    found = [
        _by_shape(geom, among, functools.partial(locate, mapping))
        for among, mapping in ((cubes, cube_uv), (flat, flat_uv))
        if among
    ]
    place = trees.select(geom.is_cube, found[0], found[-1])
    return jax.lax.cond(
        geom.levels[0] > 0,
        lambda: textures.sample(scene.atlas, geom.levels, *place),
        lambda: jnp.ones(3),
    )


def _hazy(scene: Scene, fragment: Fragment, colour: jax.Array) -> jax.Array:
    """A cone around the eye fades an endless plane into the sky."""
    mj, plane = scene.inventory.model.mj, row(scene.geoms, scene.inventory.horizon)
    depth, distance = mj.vis.map.haze, SKY_DISTANCE * optics.clipping(mj)[1]
    x, y, z = to_local(plane.mat, fragment.ray.direction)
    fall = z / dot(fragment.ray.origin - plane.pos, plane.mat[:, 2])
    t = distance / (jnp.hypot(x, y) - distance * depth * fall)
    height, thickest = 1 + t * fall, depth / (1 + depth)
    alpha = jnp.maximum(jnp.minimum(height / thickest, (1 - height) / (1 - thickest)), 0)
    is_seen = plane.is_opaque & ~fragment.is_mirrored & (t > 0) & (t < fragment.t)
    return colour + jnp.where(is_seen, alpha, 0) * (mj.vis.rgba.haze[:3] - colour)
