"""A capsule or a box on a box."""

import jax
import jax.numpy as jnp

from jaxrl._core import trees
from jaxrl.physics.collision import faces, geometry
from jaxrl.physics.collision.geometry import FAR, Geom, Touch, divide, least, sign

_SAME_AXIS = 0.99  # the cosine above which two edges' axis may give way to a face's
_EDGE_ADVANTAGE = 0.05  # the share of the depth by which it must then be better


def capsule(capsule: Geom, solid: Geom, _: jax.Array) -> Touch:
    """Balls at the point of the capsule's axis nearest the box, and at one further over it."""
    local, rod = solid.frame_of(capsule)
    size, half = local.size, rod.size[1] * rod.axis

    # An axis that passes through the box is moved out by the shortest way, and back afterwards.
    axes = jnp.vstack([jnp.eye(3), jnp.cross(jnp.eye(3), rod.axis[None])])
    way, gap = _widest_gap(axes, rod.centre, jnp.vstack([jnp.diag(size), half]))
    shift = jnp.where(gap < 0, rod.radius - gap, 0)
    centre = rod.centre + shift * way

    first = _nearest_share(centre, half, size)
    second, has_second = _second_share(centre + first * half, first, half, size)
    points = centre[None] + jnp.outer(jnp.stack([first, second]), half)
    outward, height = jax.vmap(geometry.from_box, (0, None))(points, size)
    pos = points - outward * (rod.radius + height[:, None]) / 2 - shift / 2 * way[None]
    dist = jnp.where(jnp.array([True, has_second]), height - rod.radius - shift, FAR)
    return geometry.touches_in(solid, dist, pos, -outward)


def _nearest_share(centre: jax.Array, half: jax.Array, size: jax.Array) -> jax.Array:
    """Where in [-1, 1] a segment is nearest a box. The slope of the squared distance is linear
    between the places at which it passes a side."""
    sides = divide(jnp.stack([size, -size]) - centre[None], half[None]).ravel()
    shares = jnp.clip(jnp.append(jnp.array([-1.0, 1.0]), sides), -1, 1)
    points = centre[None] + jnp.outer(shares, half)
    slopes = (points - jnp.clip(points, -size[None], size[None])) @ half
    low, falling = least(jnp.where(slopes < 0, -shares, FAR), (shares, slopes))
    high, rising = least(jnp.where(slopes < 0, FAR, shares), (shares, slopes))
    between = low + (high - low) * divide(falling, falling - rising)
    return jnp.where(slopes[0] >= 0, -1, jnp.where(slopes[1] < 0, 1, between))


def _second_share(
    point: jax.Array, share: jax.Array, half: jax.Array, size: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Goes along the segment from its nearest point for as long as it is over a side or an edge."""
    limit = size * (1 - 32 * jnp.finfo(size.dtype).eps)
    is_outside = jnp.abs(point) > limit
    # C MuJoCo takes an edge for its corner if their lines are nearest beyond that.
    gap, across = (jnp.where(is_outside, x, 0) for x in (point - sign(point) * size, half))
    crossing = point - divide(gap @ across, across @ across) * half
    is_past = (is_outside.sum() == 2) & ~is_outside & (jnp.abs(crossing) > limit)
    point, is_outside = jnp.where(is_past, crossing, point), is_outside | is_past

    inward = jnp.where((half > 0) == (point > 0), -1.0, 1.0)  # the way along it, for each axis
    votes, count = jnp.sum(is_outside * inward), is_outside.sum()

    steepest = least(jnp.where(is_outside, -jnp.abs(half), FAR), jnp.eye(3, dtype=bool))
    is_odd = inward != sign(votes)
    follows_edge = jnp.sum(is_odd * half**2) > half @ half / 2
    way, bounded = trees.select(
        count == 3,
        (jnp.where(follows_edge, -sign(votes), sign(votes)), is_odd == follows_edge),
        trees.select(
            count == 2,
            (jnp.sum(steepest * inward), steepest | ~is_outside),
            (-sign(share), ~is_outside),
        ),
    )
    exits = divide(size - sign(way * half) * jnp.clip(point, -size, size), jnp.abs(half))
    length = jnp.minimum(jnp.where(bounded, exits, FAR).min(), 1 - way * share)
    return share + way * length, (count < 2) | (jnp.abs(votes) < count)


def box(first: Geom, second: Geom, margin: jax.Array) -> Touch:
    """Finds the axis of least overlap: two edges cross on it, or one side is clipped by another."""
    a, b = first.frame_of(second)
    halves = jnp.vstack([jnp.diag(a.size), b.size[:, None] * b.axes.T])
    on_a, on_b = (_widest_gap(x.axes.T, b.centre, halves) for x in (a, b))
    is_on_a = on_a[1] >= on_b[1]
    normal, gap = trees.select(is_on_a, on_a, on_b)

    def overlapping() -> Touch:
        crossings = jnp.cross(jnp.eye(3)[:, None], b.axes.T[None]).reshape(9, 3)
        across, edge_gap = _widest_gap(crossings, b.centre, halves)
        lead = jnp.where(jnp.abs(across @ normal) > _SAME_AXIS, _EDGE_ADVANTAGE, 1e-6)
        on_edges = edge_gap > gap + lead * jnp.abs(gap) + 1e-15
        near, far = geometry.nearest_on_segments(
            faces.edge_of_box(a, across), faces.edge_of_box(b, -across)
        )
        crossing = jnp.full(12, FAR).at[0].set((far - near) @ across), (near + far)[None] / 2

        upper, lower = trees.select(is_on_a, (b, a), (a, b))
        up = jnp.where(is_on_a, normal, -normal)
        face = faces.of_box(lower, up)
        points, exists = faces.clip_face(face, faces.of_box(upper, -up))
        heights = face.heights(points)
        exists = faces.without_repeats(points, exists & (heights < margin), face)
        clipped = jnp.where(exists, heights, FAR), points - jnp.outer(heights / 2, up)

        dist, pos = (jnp.where(on_edges, *x) for x in zip(crossing, clipped, strict=True))
        dist = jnp.where(edge_gap < margin, dist, FAR)
        return geometry.touches_in(first, dist, pos, jnp.where(on_edges, across, normal))

    return jax.lax.cond(gap < margin, overlapping, lambda: geometry.nothing(12))


def _widest_gap(
    axes: jax.Array, offset: jax.Array, halves: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The axis along which `offset` is furthest beyond a sum of segments, and how far."""
    squares = jnp.sum(axes**2, axis=1)
    is_sound = squares > jnp.finfo(squares.dtype).eps  # that of parallel edges is rounding
    scale = jax.lax.rsqrt(jnp.where(is_sound, squares, 1))
    gaps = scale * (jnp.abs(axes @ offset) - jnp.abs(axes @ halves.T).sum(axis=1))
    gaps = jnp.where(is_sound, gaps, -FAR)
    axis, scale, gap = least(-gaps, (axes, scale, gaps))
    return sign(axis @ offset) * scale * axis, gap
