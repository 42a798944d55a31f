"""Where an edge or a flat side lies over another flat side."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics.collision.geometry import FAR, Geom, Segment, divide, least, sign

_CAP_CORNERS = 16  # C MuJoCo takes a cylinder's cap for a polygon


class Face(NamedTuple):
    centre: jax.Array  # (3,)
    normal: jax.Array  # (3,), outward
    spans: jax.Array  # (2, 3): what the unit vectors of `outline` stand for
    outline: np.ndarray  # (corners, 2), anticlockwise, and symmetric about its centre

    @property
    def corners(self) -> jax.Array:
        return self.centre[None] + self.outline @ self.spans

    def heights(self, points: jax.Array) -> jax.Array:
        return (points - self.centre[None]) @ self.normal

    def flatten(self, points: jax.Array) -> jax.Array:
        """(n, 2): where the points are in `outline`, seen along the normal."""
        return (points - self.centre[None]) @ (self.spans.T / jnp.sum(self.spans**2, axis=1)[None])


def of_box(box: Geom, towards: jax.Array) -> Face:
    """The side that most nearly faces that way."""
    local = towards @ box.axes
    turn = least(-jnp.abs(local), jnp.stack([jnp.roll(jnp.eye(3), i, axis=1) for i in range(3)]))
    axes, size = turn @ box.axes.T, turn @ box.size
    normal = sign(turn[0] @ local) * axes[0]
    square = np.array([[1.0, 1], [-1, 1], [-1, -1], [1, -1]])
    return Face(box.centre + size[0] * normal, normal, size[1:, None] * axes[1:], square)


def of_cylinder(cylinder: Geom, towards: jax.Array) -> Face:
    normal = sign(towards @ cylinder.axis) * cylinder.axis
    spans = cylinder.radius * cylinder.axes.T[:2]
    angles = np.linspace(0, 2 * np.pi, _CAP_CORNERS, endpoint=False)
    outline = np.column_stack([np.cos(angles), np.sin(angles)]).round(15)
    return Face(cylinder.centre + cylinder.size[1] * normal, normal, spans, outline)


def edge_of_box(box: Geom, towards: jax.Array) -> Segment:
    """The one that lies furthest that way, of those most nearly at right angles to it."""
    local = towards @ box.axes
    along = least(jnp.abs(local), jnp.eye(3))
    centre = box.centre + box.axes @ ((1 - along) * sign(local) * box.size)
    return Segment(centre, box.axes @ along, along @ box.size)


def clip_edge(face: Face, edge: Segment) -> tuple[jax.Array, jax.Array]:
    """The ends, (2, 3), of the part of an edge that is over the face, and whether they exist."""
    ends = edge.centre[None] + jnp.outer(jnp.array([-1.0, 1.0]) * edge.half_length, edge.axis)
    low, high = _within(face, ends[:1], ends[1:])
    points = ends[:1] + jnp.outer(jnp.concatenate([low, high]), ends[1] - ends[0])
    return points, jnp.concatenate([low <= high, low < high])


def clip_face(face: Face, other: Face) -> tuple[jax.Array, jax.Array]:
    """Corners, (n, 3), of the part of `other` that is over the face, and whether each is one.

    A corner may be there twice.
    """
    starts = other.corners
    moves = jnp.roll(starts, -1, axis=0) - starts
    low, high = _within(face, starts, starts + moves)

    # Points of `other` by their place in its outline, from where they are in the face's.
    origin, *tips = face.flatten(other.centre[None] + jnp.vstack([jnp.zeros(3), other.spans]))
    (a, b), (c, d) = (tip - origin for tip in tips)
    places = (face.outline - origin[None]) @ divide(jnp.array([[d, -b], [-c, a]]), a * d - b * c)
    is_covered = (jnp.abs(places @ _slabs(other.outline).T) <= 1 + _slack(places)).all(axis=1)

    points = [starts + x[:, None] * moves for x in (low, high)]
    points.append(other.centre[None] + places @ other.spans)
    return jnp.vstack(points), jnp.concatenate([low <= high, (low < high) & (high < 1), is_covered])


def without_repeats(points: jax.Array, exists: jax.Array, face: Face) -> jax.Array:
    """`exists`, but not for a point that is, to rounding, an earlier one."""
    near = (4 * _slack(points)) ** 2 * jnp.sum(face.spans**2)
    is_same = jnp.sum((points[:, None] - points[None]) ** 2, axis=-1) < near
    return exists & ~(is_same & exists[None] & np.tri(len(points), k=-1, dtype=bool)).any(axis=1)


def widest_four(points: jax.Array, exists: jax.Array, face: Face) -> jax.Array:
    """(4, 3): those of a convex polygon's corners that span the most area. Some may repeat."""
    flat = jax.lax.stop_gradient(face.flatten(points))

    def best(scores: jax.Array) -> jax.Array:
        return jnp.argmax(jnp.where(exists, scores, -FAR)).astype(jnp.int32)

    def right_of(start: jax.Array, end: jax.Array) -> jax.Array:
        """Twice the area of each point's triangle with two others."""
        x, y = flat[end] - flat[start]
        return (flat - flat[start][None]) @ jnp.stack([y, -x])

    # Add the best corner to one side of a triangle. Then move each diagonal's ends in turn.
    a = best(flat[:, 0])
    b = best(jnp.sum((flat - flat[a][None]) ** 2, axis=1))
    c = best(jnp.abs(right_of(a, b)))
    triangle = jnp.where(right_of(a, b)[c] < 0, jnp.stack([a, b, c]), jnp.stack([b, a, c]))
    gains = jnp.stack([right_of(triangle[i - 1], triangle[i]) for i in range(3)])
    d = best(gains.max(axis=0))
    quads = jnp.stack([jnp.append(jnp.roll(triangle, -i), d) for i in range(3)])

    def improve(_: jax.Array, quad: jax.Array) -> jax.Array:
        areas = right_of(quad[0], quad[2])
        return jnp.stack([best(areas), quad[2], best(-areas), quad[0]])

    return points[jax.lax.fori_loop(0, 4, improve, least(-gains[:, d], quads))]


def _within(face: Face, starts: jax.Array, ends: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each segment, the shares of its length at which it enters and leaves the outline."""
    first, last = (face.flatten(x) @ _slabs(face.outline).T for x in (starts, ends))
    pace = divide(1, last - first)
    middle, half = -first * pace, (1 + _slack(starts)) * jnp.abs(pace)
    return jnp.maximum((middle - half).max(axis=1), 0), jnp.minimum((middle + half).min(axis=1), 1)


def _slabs(outline: np.ndarray) -> np.ndarray:
    """(corners / 2, 2): a point is within the outline if its product with each is within 1."""
    middles = (outline + np.roll(outline, -1, axis=0))[: len(outline) // 2] / 2
    return middles / np.sum(middles**2, axis=1, keepdims=True)


def _slack(x: jax.Array) -> float:
    """How far beyond an outline a point may be and count as on it, as of two equal faces."""
    return 32 * float(jnp.finfo(x.dtype).eps)
