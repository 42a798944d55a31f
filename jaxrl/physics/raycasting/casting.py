"""Finds what rays hit. A kernel jumps over each shape that no ray of its tile comes near."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Tree
from jaxrl.physics.raycasting import shapes
from jaxrl.physics.raycasting.geoms import Geoms
from jaxrl.physics.raycasting.scene import Scene
from jaxrl.physics.raycasting.shapes import SHAPES, Ray, Span
from jaxrl.physics.raycasting.tables import row
from jaxrl.physics.raycasting.vectors import dot, to_local


class Beam(NamedTuple):
    """Some `rays` [samples], which at any t are within `width + t * spread` of `axis`."""

    rays: Ray
    axis: Ray
    width: jax.Array | float = 0.0
    spread: jax.Array | float = 0.0

    @classmethod
    def of(cls, ray: Ray) -> Beam:
        return cls(trees.repeat(ray, 1), ray)


class Hits(NamedTuple):
    """For each ray: how far along it, and the row in `Geoms`."""

    t: jax.Array
    geom: jax.Array


def first_hits(
    scene: Scene,
    beam: Beam,
    among: jax.Array,
    after: jax.Array,
    limit: jax.Array,
    skip: ArrayLike = -1,
) -> Hits:
    """Where each ray first enters a shape between `after` and `limit`, or else the sky at `limit`.

    Only those count whose flag in `among` is set, and whose row is not `skip`.
    """

    def visit(hits: Hits, number: jax.Array, span: Span) -> Hits:
        enter, leave = span
        is_first = (enter <= leave) & (after < enter) & (enter < hits.t)
        return Hits(jnp.where(is_first, enter, hits.t), jnp.where(is_first, number, hits.geom))

    sky = Hits(limit, jnp.full(len(limit), len(scene.inventory.items)))
    return _fold(scene, beam, among, skip, visit, sky)


def is_blocked(scene: Scene, ray: Ray, length: jax.Array, skip: jax.Array) -> jax.Array:
    """Whether a shape other than `skip` casts a shadow on the ray's origin, from so far away."""

    def visit(count: jax.Array, _: jax.Array, span: Span) -> jax.Array:
        (enter,), (leave,) = span
        start = 1e-4 * length  # past any surface that lies flush with the origin's
        crosses = ((start < enter) & (enter < length)) | ((start < leave) & (leave < length))
        return count + ((enter <= leave) & crosses)

    return _fold(scene, Beam.of(ray), scene.geoms.casts_shadow, skip, visit, jnp.array(0)) > 0


def nears_solids(scene: Scene, beam: Beam) -> jax.Array:
    """False if the beam can hit nothing but planes."""
    return _nears_sphere(beam, scene.centre, scene.radius)[0]


def _fold(
    scene: Scene,
    beam: Beam,
    among: jax.Array,
    skip: ArrayLike,
    visit: Callable[[Tree, jax.Array, Span], Tree],
    start: Tree,
) -> Tree:
    def step(shape: int, number: jax.Array, found: Tree) -> Tree:
        geom: Geoms = row(scene.geoms, number)

        def span(ray: Ray) -> Span:
            local = to_local(geom.mat, ray.origin - geom.pos), to_local(geom.mat, ray.direction)
            return SHAPES[shape].span(geom.size, Ray(*local))

        counts = row(among, number) & (number != skip)
        if shape != shapes.PLANE:
            counts = _clearance(beam, geom, counts) <= 0
        return trees.select(counts, visit(found, number, jax.vmap(span)(beam.rays)), found)

    def over(runs: dict[int, range], found: Tree) -> Tree:
        for shape, run in runs.items():
            found = jax.lax.fori_loop(run.start, run.stop, functools.partial(step, shape), found)
        return found

    runs = scene.inventory.runs
    found = over({shape: x for shape, x in runs.items() if shape == shapes.PLANE}, start)
    solids = {shape: x for shape, x in runs.items() if shape != shapes.PLANE}
    return jax.lax.cond(
        nears_solids(scene, beam), functools.partial(over, solids), lambda x: x, found
    )


def _nears_sphere(beam: Beam, centre: jax.Array, radius: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether a ray of the beam may touch it, and the most that the rays stray there."""
    origin, direction = beam.axis
    t = dot(centre - origin, direction) * (1 / dot(direction, direction))
    gap, margin = beam.axis.at(t) - centre, beam.width + beam.spread * (jnp.abs(t) + radius)
    return dot(gap, gap) <= (radius + margin) ** 2, margin


def _clearance(beam: Beam, geom: Geoms, counts: jax.Array) -> jax.Array:
    """Positive for a sure miss. A limb is far thinner than its sphere, so its axis is tried too."""
    is_near, margin = _nears_sphere(beam, geom.pos, geom.radii[0])
    across = jnp.cross(beam.axis.direction, geom.mat[:, 2])
    gap = dot(geom.pos - beam.axis.origin, across)
    return jnp.where(
        counts & is_near, gap**2 - (geom.radii[1] + margin) ** 2 * dot(across, across), 1
    )
