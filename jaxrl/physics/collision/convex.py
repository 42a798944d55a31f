"""Capsules, ellipsoids, cylinders and boxes, in the pairs that have no formula."""

import functools

import jax
import jax.numpy as jnp

from jaxrl._core import trees
from jaxrl.physics.collision import faces, geometry, overlap
from jaxrl.physics.collision.faces import Face
from jaxrl.physics.collision.geometry import FAR, Geom, Segment, Touch, direction
from jaxrl.physics.collision.overlap import Solid

SHAPES = frozenset({"capsule", "ellipsoid", "cylinder", "box"})

_LYING = 0.0889  # radians, within which C MuJoCo takes an edge or a side to lie on a side
_FACES = {"cylinder": faces.of_cylinder, "box": faces.of_box}

_Points = tuple[jax.Array, jax.Array, jax.Array]
"""Distances, (n,), positions, (n, 3), and the normal that they share."""


def most_touches(first: str, second: str) -> int:
    return 1 if "ellipsoid" in (first, second) else 2 if first == "capsule" else 4


def collide(first: str, second: str, count: int, a: Geom, frame: Geom, margin: jax.Array) -> Touch:
    """The deepest point or, where the solids lie flat on each other, up to `count` points."""
    b, a = frame.frame_of(a)
    solids, radius = (Solid.of(first, a), Solid.of(second, b)), a.radius * (first == "capsule")
    guess, gap = overlap.first_guess(*solids, -a.centre)

    def near() -> Touch:
        normal, gap = overlap.refine(*solids, -a.centre, guess)
        pos = _meeting(*solids, a.centre, normal, gap) + radius / 2 * normal
        dist = jnp.full(count, FAR).at[0].set(gap - radius)
        points = dist, jnp.tile(pos, (count, 1)), normal
        if count > 1:
            points = _spread(first, second, a, b, margin, points)
        return geometry.touches_in(frame, *points)

    return jax.lax.cond(gap - radius < margin, near, lambda: geometry.nothing(count))


def _meeting(a: Solid, b: Solid, centre: jax.Array, normal: jax.Array, gap: jax.Array) -> jax.Array:
    """The point midway between `a` about `centre` and `b` about the origin."""
    half = gap / 2 * normal
    edge, other = a.edge(centre + half, normal), b.edge(-half, -normal)
    ends = (geometry.nearest_on_segments(edge, other, end) for end in (-1, 1))
    on_a, on_b = ((x + y) / 2 for x, y in zip(*ends, strict=True))  # the middle, if parallel
    return jnp.where(a.vagueness(normal) < b.vagueness(normal), on_a, on_b)


def _spread(
    first: str, second: str, a: Geom, b: Geom, margin: jax.Array, single: _Points
) -> _Points:
    """The ends of an edge that lies on a side, or corners of two sides that lie on each other."""
    dist, _, normal = single
    is_touching, face = dist[0] < margin, _FACES[second](b, -normal)

    def attempt(points: _Points, applies: jax.Array, find: functools.partial[_Points]) -> _Points:
        def run() -> _Points:
            found = find(margin, len(dist))
            return trees.select((found[0] < margin).any(), found, single)

        return jax.lax.cond(is_touching & applies, run, lambda: points)

    def lies_on(face: Face, towards: jax.Array, edge: Segment) -> jax.Array:
        is_level = jnp.abs(edge.axis @ face.normal) < jnp.sin(_LYING)
        return is_level & (face.normal @ towards > jnp.cos(_LYING))

    edge = _edge(first, a, face.normal)
    points = attempt(
        single, lies_on(face, -normal, edge), functools.partial(_on_face, face, edge, -1)
    )
    if first == "cylinder":
        cap = faces.of_cylinder(a, normal)
        edge = _edge(second, b, cap.normal)
        shows_edge = ~Solid.of(second, b).shows_face(normal)
        applies = lies_on(cap, normal, edge) & shows_edge
        points = attempt(points, applies, functools.partial(_on_face, cap, edge, 1))

        face = _FACES[second](b, -cap.normal)
        leaning = jnp.minimum(cap.normal @ normal, -face.normal @ normal)
        applies = (-cap.normal @ face.normal > jnp.cos(_LYING)) & (leaning > jnp.sin(_LYING))
        points = attempt(points, applies, functools.partial(_between_faces, cap, face))
    return points


def _edge(shape: str, geom: Geom, up: jax.Array) -> Segment:
    """The lowest line on the geom's surface that is nearly level."""
    if shape == "box":
        return faces.edge_of_box(geom, -up)
    if shape == "cylinder":
        up, _ = direction(up - up @ geom.axis * geom.axis, up)
    return geom.segment._replace(centre=geom.centre - geom.radius * up)


def _on_face(face: Face, edge: Segment, way: int, margin: jax.Array, count: int) -> _Points:
    points, exists = faces.clip_edge(face, edge)
    heights = face.heights(points)
    dist = jnp.full(count, FAR).at[:2].set(jnp.where(exists, heights, FAR))
    pos = jnp.zeros((count, 3)).at[:2].set(points - jnp.outer(heights / 2, face.normal))
    return dist, pos, way * face.normal


def _between_faces(face: Face, other: Face, margin: jax.Array, count: int) -> _Points:
    points, exists = faces.clip_face(face, other)
    exists &= face.heights(points) < margin
    points = faces.widest_four(points, exists, face)
    heights = face.heights(points)
    dist = -heights * (face.normal @ other.normal)
    pos = points - jnp.outer(heights, face.normal) - jnp.outer(dist / 2, other.normal)
    exists = faces.without_repeats(points, jnp.full(count, exists.any()), face)
    return jnp.where(exists, dist, FAR), pos, -other.normal
