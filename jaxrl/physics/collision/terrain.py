"""A sphere on a height field, which C MuJoCo takes for a prism under each triangle.

Its rules for a sphere that reaches over a prism's edge are not documented. These were measured.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl._core import trees
from jaxrl.physics.collision import Collider, geometry
from jaxrl.physics.collision.geometry import FAR, Geom, Touch, direction

_MOST_CELLS = 3  # along each side of a sphere
_TRIANGLES = ((0, 0), (1, 1), (0, 1)), ((0, 0), (1, 0), (1, 1))  # x, y; anticlockwise
_GRAZING = 1 / 7  # a hit on an edge counts if it has this share of the depth below the plane
_COPLANAR = 0.99999  # the cosine above which a seam is none
_SLACK = 1e-5  # metres, by which a rule may be missed


class _Grid(NamedTuple):
    heights: np.ndarray  # (rows, columns), along y and x
    cell: np.ndarray  # (2,), its size
    cells: int  # how many a sphere may reach along each side
    base: float  # how far the solid goes below a height of zero


class _Hit(NamedTuple):
    """Of a ball at the origin on one prism."""

    outward: jax.Array  # (3,), the shortest way out of the prism
    gap: jax.Array  # along that
    normal: jax.Array  # (3,), of the top
    height: jax.Array  # of the origin above the top's plane
    is_on_face: jax.Array  # whether the nearest point of that plane is in the triangle
    counts: jax.Array  # if it is on an edge


def find(model: mujoco.MjModel, hfield: int, radius: float) -> Collider | None:
    """For spheres up to that radius, unless they would cover too many cells."""
    shape = model.hfield_ncol[hfield], model.hfield_nrow[hfield]
    reach, height = model.hfield_size[hfield, :2], model.hfield_size[hfield, 2]
    cell = 2 * reach / (np.array(shape) - 1)
    cells = 1 + math.ceil(2 * radius / cell.min())
    if cells > _MOST_CELLS:
        return None
    heights = height * model.hfield_data[model.hfield_adr[hfield] :][: math.prod(shape)]
    grid = heights.astype(float).reshape(shape[::-1])
    base = float(model.hfield_size[hfield, 3])
    return Collider(functools.partial(_sphere, _Grid(grid, cell, cells, base)), 2 * cells**2)


def _sphere(grid: _Grid, field: Geom, ball: Geom, margin: jax.Array) -> Touch:
    centre, radius = field.to_local(ball.centre), ball.radius
    corners, is_on_grid = _triangles(grid, centre, radius)
    hits = jax.vmap(_hit, (0, None))(corners, radius)
    hits = hits._replace(gap=jnp.where(is_on_grid, hits.gap, FAR))
    rounding = 8 * jnp.finfo(radius.dtype).eps * grid.cell.max()
    exists, is_ridge = _choose(hits, hits.gap < margin, radius, rounding)

    normal = jnp.where(is_ridge[:, None], hits.outward, hits.normal)
    outward = jnp.where(hits.is_on_face[:, None], hits.normal, hits.outward)
    dist = jnp.where(is_ridge, hits.gap, hits.height - radius * jnp.sum(outward * normal, 1))
    pos = -radius * outward - dist[:, None] / 2 * normal
    is_repeated = jnp.sum((pos[None] - pos[:, None]) ** 2, axis=-1) < _SLACK**2
    exists &= ~(is_repeated & exists[None] & ~np.tri(len(dist), dtype=bool)).any(axis=1)

    # A ball that is nearest the underside is pushed out there, or has fallen through.
    below = -grid.base - centre[2]
    is_under = below - radius > hits.gap.min()
    under = below - radius, (radius + below) / 2 * jnp.eye(3)[2:], -jnp.eye(3)[2:]
    dist, pos, normal = trees.select(is_under, under, (dist, pos, normal))
    exists = jnp.where(is_under, np.arange(len(dist)) == 0, exists)

    # Contacts go first, so that the simulations in a kernel's lanes use the same few slots.
    exists &= dist < margin
    is_at = exists[None] & (jnp.cumsum(exists)[None] == 1 + np.arange(len(dist))[:, None])
    pos, normal = (jnp.where(is_at[..., None], x[None], 0).sum(axis=1) for x in (pos, normal))
    dist = jnp.where(is_at.any(axis=1), jnp.where(is_at, dist[None], 0).sum(axis=1), FAR)
    return geometry.touches_in(field, dist, pos + centre[None], normal)


def _choose(
    hits: _Hit, touches: jax.Array, radius: jax.Array, rounding: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Which hits become contacts, and which of them keep their own normal, not their triangle's."""
    is_on_face = touches & hits.is_on_face

    # A hit on an edge gives way to a deeper one in the same plane.
    is_deeper = hits.height[None] < hits.height[:, None] + rounding * is_on_face[None]
    is_deeper &= hits.gap[None] < hits.gap[:, None] + rounding
    is_coplanar = hits.normal @ hits.normal.T > _COPLANAR
    is_covered = (is_deeper & is_coplanar & (touches & (hits.height > 0))[None]).any(axis=1)
    is_covered &= jnp.sum(hits.outward * hits.normal, axis=1) < _COPLANAR
    exists = is_on_face | (touches & hits.counts & ~is_covered)

    # The nearest point of all may be on a ridge. Its triangles then share one contact.
    # From inside a prism, the way out through a wall is a last resort.
    is_nearest = touches & (hits.gap < hits.gap.min() + rounding)
    is_ridge = is_nearest & ~(is_nearest & is_on_face).any()
    is_ridge &= (hits.gap > -radius) | ~exists.any()
    return jnp.where(is_ridge, jnp.cumsum(is_ridge) == 1, exists), is_ridge


def _triangles(grid: _Grid, centre: jax.Array, radius: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Corners, (n, 3, 3), about a ball's centre, of those that it may reach, and which exist."""
    last, cell, cells = np.array(grid.heights.shape[::-1]) - 1, np.array(grid.cell), grid.cells
    first = jnp.floor((centre[:2] - radius) / cell + last / 2)
    steps = np.array(list(np.ndindex(cells, cells)))[:, None, None] + _TRIANGLES
    nodes = first[None, None] + steps.reshape(-1, 3, 2)
    x, y = jnp.moveaxis(nodes.astype(jnp.int32), -1, 0)
    heights = jnp.array(grid.heights.flatten()).at[y * int(last[0] + 1) + x].get(mode="clip")
    corners = jnp.dstack([(nodes - last[None, None] / 2) * cell[None, None], heights])
    is_on_grid = ((nodes >= 0) & (nodes <= last[None, None])).all(axis=(1, 2))
    return corners - centre[None, None], is_on_grid


def _hit(corners: jax.Array, radius: jax.Array) -> _Hit:
    edges = jnp.roll(corners, -1, axis=0) - corners
    normal, _ = direction(jnp.cross(edges[0], edges[1]), jnp.eye(3)[2])
    height = -corners[0] @ normal

    def covers(point: jax.Array, slack: jax.Array | float) -> jax.Array:
        lengths = jnp.linalg.norm(edges[:, :2], axis=1)
        return (jnp.cross(edges, point[None] - corners)[:, 2] >= -slack * lengths).all()

    def nearest(starts: jax.Array, moves: jax.Array) -> jax.Array:
        shares = jnp.clip(-jnp.sum(starts * moves, axis=1) / jnp.sum(moves**2, axis=1), 0, 1)
        points = starts + shares[:, None] * moves
        return geometry.least(jnp.sum(points**2, axis=1), points)

    on_top, on_wall = (
        nearest(corners, edges),
        nearest(*(x.at[:, 2].set(0) for x in (corners, edges))),
    )
    is_on_face = covers(-height * normal, _SLACK * (height < 0))
    is_inside = covers(jnp.zeros(3), 0.0) & (height < 0)
    to_wall, inset = direction(on_wall, normal)
    beside = direction(-jnp.where(on_top[2] > 0, on_wall, on_top), normal)
    outward, length = trees.select(
        jnp.where(is_inside, -height < inset, is_on_face & (height > 0)),
        (normal, height),
        trees.select(is_inside, (to_wall, -inset), beside),
    )

    deepest, gap = -radius * outward, length - radius
    counts = covers(deepest - (height + deepest @ normal) * normal, _SLACK)
    counts &= gap < _GRAZING * (height - radius + _SLACK)
    counts &= (deepest @ normal < _SLACK) & (height > -radius - _SLACK)
    return _Hit(outward, gap, normal, height, is_on_face, counts)
