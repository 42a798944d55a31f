"""Where two shapes touch, as C MuJoCo finds it.

A collider takes two geoms and a margin, and returns a fixed number of touches. Those whose
distance is not below the margin are no contacts.

    geometry                    geoms, touches and nearest points
    planes, spheres, boxes      the pairs for which C MuJoCo has a formula
    convex, overlap             the pairs that it leaves to its general search
    faces                       where flat sides and edges lie on each other
    terrain                     height fields
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxrl.physics.collision import boxes, convex, planes, spheres
from jaxrl.physics.collision.geometry import Geom, Touch


class Collider(NamedTuple):
    function: Callable[[Geom, Geom, jax.Array], Touch]
    touches: int  # the length of its result


def find(first: str, second: str, *, multiple: bool = True) -> Collider | None:
    """For two primitive shapes in MuJoCo's order. `multiple` is its flag `multiccd`."""
    if (first, second) in _BY_FORMULA:
        return _BY_FORMULA[first, second]
    if not {first, second} <= convex.SHAPES:
        return None
    count = convex.most_touches(first, second) if multiple else 1
    return Collider(lambda *args: convex.collide(first, second, count, *args), count)


_BY_FORMULA = {
    ("plane", "sphere"): Collider(planes.sphere, 1),
    ("plane", "capsule"): Collider(planes.capsule, 2),
    ("plane", "ellipsoid"): Collider(planes.ellipsoid, 1),
    ("plane", "cylinder"): Collider(planes.cylinder, 4),
    ("plane", "box"): Collider(planes.box, 8),
    ("sphere", "sphere"): Collider(spheres.sphere, 1),
    ("sphere", "capsule"): Collider(spheres.capsule, 1),
    ("sphere", "ellipsoid"): Collider(spheres.ellipsoid, 1),
    ("sphere", "cylinder"): Collider(spheres.cylinder, 1),
    ("sphere", "box"): Collider(spheres.box, 1),
    ("capsule", "capsule"): Collider(spheres.capsules, 2),
    ("capsule", "box"): Collider(boxes.capsule, 2),
    ("box", "box"): Collider(boxes.box, 12),
}
