"""The direction in which two convex solids overlap least, or are furthest apart.

Each solid is a sum of segments and of at most one disc or ellipsoid. So is the set of offsets at
which the two touch, and the answer is the normal of that set nearest their actual offset. It is at
right angles to two segments, to one or to none, and each case has a few candidates. The search
that C MuJoCo uses needs a list of faces that grows, and comes within 1e-6 of the same depth.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core import trees
from jaxrl._core.types import PyTree
from jaxrl.physics.collision import geometry
from jaxrl.physics.collision.geometry import Geom, Segment, direction, least, sign

FLAT = 2e-4
"""The sine below which a direction is taken to be at right angles to a segment or a disc."""

_NEWTON_STEPS = 16


class Part(NamedTuple):
    """A segment, a disc or an ellipsoid about the origin, by its k principal axes."""

    axes: jax.Array  # (3, k), unit vectors
    radii: jax.Array  # (k,)

    def extent(self, normal: jax.Array) -> jax.Array:
        scaled = self.radii * (normal @ self.axes)
        return jnp.abs(scaled[0]) if len(scaled) == 1 else direction(scaled, scaled)[1]

    def is_flat(self, normal: jax.Array) -> jax.Array:
        return jnp.sum((normal @ self.axes) ** 2) < FLAT**2

    def support(self, normal: jax.Array) -> jax.Array:
        """Its furthest point that way, or its centre if all are as far."""
        scaled = self.radii * (normal @ self.axes)
        unit = sign(scaled) if len(scaled) == 1 else direction(scaled, scaled)[0]
        return jnp.where(self.is_flat(normal), 0, self.axes @ (self.radii * unit))

    def curvature(self, normal: jax.Array, tangents: jax.Array) -> jax.Array:
        """(2, 2): how `support` moves along the tangents, (2, 3), as the normal turns to them."""
        moves, scaled = tangents @ self.axes * self.radii[None], self.radii * (normal @ self.axes)
        flat = moves @ moves.T / (FLAT * self.radii[0])
        if len(scaled) == 1:
            return jnp.where(self.is_flat(normal), flat, 0)
        unit, extent = direction(scaled, scaled)
        bent = moves @ moves.T - jnp.outer(moves @ unit, moves @ unit)
        return jnp.where(self.is_flat(normal), flat, geometry.divide(bent, extent))


class Solid(NamedTuple):
    segments: tuple[Part, ...]
    curves: tuple[Part, ...]

    @classmethod
    def of(cls, shape: str, geom: Geom) -> Self:
        """A capsule is only its axis."""
        if shape == "box":
            return cls(tuple(Part(geom.axes[:, i, None], geom.size[i, None]) for i in range(3)), ())
        if shape == "ellipsoid":
            return cls((), (Part(geom.axes, geom.size),))
        disc = Part(geom.axes[:, :2], jnp.full(2, geom.radius))
        return cls((Part(geom.axes[:, 2:], geom.size[1:2]),), (disc,) * (shape == "cylinder"))

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.segments + self.curves

    def support(self, normal: jax.Array) -> jax.Array:
        return jnp.sum(jnp.stack([part.support(normal) for part in self.parts]), axis=0)

    def gap(self, offset: jax.Array, normal: jax.Array) -> jax.Array:
        return offset @ normal - sum(part.extent(normal) for part in self.parts)

    def edge(self, centre: jax.Array, normal: jax.Array) -> Segment:
        """What is furthest that way, if it is no face. A point has no length."""
        found = Segment(centre + self.support(normal), normal, jnp.zeros(()))
        for part in self.segments:
            lying = found._replace(axis=part.axes[:, 0], half_length=part.radii[0])
            found = trees.select(part.is_flat(normal), lying, found)
        return found

    def vagueness(self, normal: jax.Array) -> jax.Array:
        """How far `edge` would move as the normal turns, which is without bound on a face."""
        bends = (jnp.trace(part.curvature(normal, _tangents(normal))) for part in self.curves)
        return jnp.where(self.shows_face(normal), geometry.FAR, sum(bends, jnp.zeros(())))

    def shows_face(self, normal: jax.Array) -> jax.Array:
        return sum(len(part.radii) * part.is_flat(normal) for part in self.parts) > jnp.int32(1)


def first_guess(a: Solid, b: Solid, offset: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The best normal of those that need no search, and the gap along it. The true one is wider."""
    edges = [part.axes[:, 0] for part in a.segments + b.segments]
    caps = [jnp.cross(*part.axes.T) for part in a.curves + b.curves if len(part.radii) == 2]
    sides = [jnp.cross(u, jnp.cross(offset, u)) for u in caps]
    crossings = itertools.starmap(jnp.cross, itertools.combinations(edges, 2))
    return _best(_sum(a, b), offset, [*caps, *crossings, *sides, offset])


def refine(a: Solid, b: Solid, offset: jax.Array, guess: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The normal from `a` to `b` along which their gap is widest, and that gap."""
    both, fixed, guess = jax.lax.stop_gradient((_sum(a, b), offset, guess))
    firsts = (0, a), (len(a.segments), b)
    owners = [first if x.segments else None for first, x in firsts if x.curves]
    candidates = guess, *_along_edges(both, fixed, owners), *_at_corners(both, fixed)
    normal, _ = _best(both, fixed, candidates)
    if len(both.curves) == 2:
        normal, _ = _best(both, fixed, [normal, _between_curves(both, fixed, normal)])

    # At the optimum a Newton step is zero, and its derivative is that of the optimum. A flat part
    # is taken for a very round one, on which a tiny turn finds the point where the solids meet.
    turn, both = _newton_step(both, fixed, normal, 0.0), _sum(a, b)
    gap = jax.lax.stop_gradient(both.gap(offset, normal))
    for part in both.parts:
        local = _change_of(normal @ part.axes) + jax.lax.stop_gradient(turn @ part.axes)
        point = part.radii[0] / FLAT * part.axes @ local
        offset -= jnp.where(part.is_flat(normal), _change_of(point), 0)
    gap += _change_of((offset - both.support(normal)) @ normal)
    return normal + _change_of(_newton_step(both, offset, normal, 0.0)), gap


def _change_of(x: jax.Array) -> jax.Array:
    """Zero, with the derivative of `x`."""
    return x - jax.lax.stop_gradient(x)


def _sum(a: Solid, b: Solid) -> Solid:
    return Solid(a.segments + b.segments, a.curves + b.curves)


def _best(both: Solid, offset: jax.Array, axes: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    def judge(axis: jax.Array) -> tuple[jax.Array, jax.Array]:
        normal, _ = direction(sign(axis @ offset) * axis, jnp.eye(3)[0])
        return normal, both.gap(offset, normal)

    normals, gaps = jax.vmap(judge)(jnp.stack(axes))
    # The first candidates are exact, and a later one must beat them by more than rounding.
    size = jnp.abs(offset).sum() * jnp.finfo(gaps.dtype).eps
    return least(size * np.arange(len(axes)).clip(max=1) - gaps, (normals, gaps))


def _from_corners(offset: jax.Array, segments: Sequence[Part]) -> jax.Array:
    """(n, 3): `offset` from the nearer end of each diagonal of a sum of segments."""
    if not segments:
        return offset[None]
    signs = np.array([(1.0, *x) for x in itertools.product((1, -1), repeat=len(segments) - 1)])
    corners = signs @ jnp.stack([part.radii[0] * part.axes[:, 0] for part in segments])
    return offset[None] - sign(corners @ offset)[:, None] * corners


def _along_edges(
    both: Solid, offset: jax.Array, owners: Sequence[int | None]
) -> Iterator[jax.Array]:
    """Seen along a segment, the offset is a point beside a circle or an ellipse.

    `owners` has, for each curve that is a cylinder's disc, the number of that cylinder's segment.
    """
    for i, segment in enumerate(both.segments):
        plane = _tangents(segment.axes[:, 0])
        others = (x._replace(axes=plane @ x.axes) for j, x in enumerate(both.segments) if j != i)
        points = _from_corners(plane @ offset, list(others))
        # A cylinder's own disc looks round, and does not change which direction is nearest.
        curves = [x for x, owner in zip(both.curves, owners, strict=True) if owner != i]
        if not curves:
            yield from points @ plane
            continue
        (curve,) = curves
        axes, radii = _ellipse(plane @ curve.axes * curve.radii[None])
        nearest = jax.vmap(lambda x, radii=radii: geometry.from_ellipsoid(x, radii, steps=8)[0])
        yield from nearest(points @ axes) @ axes.T @ plane


def _at_corners(both: Solid, offset: jax.Array) -> Iterator[jax.Array]:
    """With one curved part, the offset is a point beside that."""
    if len(both.curves) == 1:
        (curve,) = both.curves
        points = _from_corners(offset, both.segments)
        if len(curve.radii) == 3:
            nearest = jax.vmap(lambda x: geometry.from_ellipsoid(x, curve.radii)[0])
            yield from nearest(points @ curve.axes) @ curve.axes.T
        else:
            yield from points - jax.vmap(curve.support)(points)


def _between_curves(both: Solid, offset: jax.Array, start: jax.Array) -> jax.Array:
    """Newton's method with damping, between the ends of the segments that `start` favours."""
    rest, curves = offset - both.support(start), Solid((), both.curves)
    for part in both.segments:
        offset -= part.support(jnp.where(part.is_flat(start), direction(rest, start)[0], start))
    size = sum(part.radii.max() for part in both.curves)
    rounding = 2 * jnp.finfo(offset.dtype).eps * size

    def improve(_: jax.Array, carry: PyTree) -> PyTree:
        normal, gap, damping = carry
        tried, _ = direction(normal + _newton_step(curves, offset, normal, damping), normal)
        wider = curves.gap(offset, tried)
        worse = normal, gap, 4 * damping + size / 16
        return trees.select(wider > gap - rounding, (tried, wider, damping / 8), worse)

    start, _ = direction(start + 0.05 * direction(rest - rest @ start * start, start)[0], start)
    carry = start, curves.gap(offset, start), size / 4
    return jax.lax.fori_loop(0, _NEWTON_STEPS, improve, carry)[0]


def _newton_step(
    both: Solid, offset: jax.Array, normal: jax.Array, damping: jax.Array | float
) -> jax.Array:
    """The turn of the normal, (3,), that would make the gap stationary."""
    tangents, rest = _tangents(normal), offset - both.support(normal)
    bend = sum(part.curvature(normal, tangents) for part in both.parts)
    (a, b), (_, c) = jax.lax.stop_gradient(bend + (rest @ normal + damping) * jnp.eye(2))
    return (
        geometry.divide(jnp.array([[c, -b], [-b, a]]), a * c - b * b) @ (tangents @ rest) @ tangents
    )


def _tangents(axis: jax.Array) -> jax.Array:
    """(2, 3): unit vectors at right angles to a unit vector and to each other."""
    x, y, z = axis
    scale = -1 / (sign(z) + z)
    first = [1 + sign(z) * x * x * scale, sign(z) * x * y * scale, -sign(z) * x]
    return jnp.array([first, [x * y * scale, sign(z) + y * y * scale, -y]])


def _ellipse(spans: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The axes, as columns, and radii of the image of a ball under a matrix, (2, k)."""
    (a, b), (_, c) = spans @ spans.T
    spread = jnp.sqrt((a - c) ** 2 / 4 + b * b) + jnp.abs(a - c) / 2
    (x, y), _ = direction(
        jnp.where(a > c, jnp.stack([spread, b]), jnp.stack([b, spread])), jnp.eye(2)[0]
    )
    axes = jnp.array([[x, -y], [y, x]])
    radii = jnp.sqrt(jnp.sum((axes.T @ spans) ** 2, axis=1))
    return axes, jnp.maximum(radii, 1e-4 * radii[0])
