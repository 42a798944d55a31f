"""`mj_collision`: tests bounding spheres, and then the shapes of the pairs that are near."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.fuse import Rows, sweep
from jaxrl.physics import pairs, set_const
from jaxrl.physics.collision.geometry import Geom, Touch
from jaxrl.physics.layout import Batch, Layout
from jaxrl.physics.quiet import mjx


class Contacts(NamedTuple):
    """A row for each slot. Read it with a sweep whose mask is `exists`."""

    touch: Touch
    exists: jax.Array


def collide(m: mjx.Model, d: mjx.Data, layout: Layout) -> Contacts:
    slots = len(layout.pair_of)
    found = Contacts(Touch(jnp.zeros(slots), *(jnp.zeros((slots, 3)),) * 3), jnp.zeros(slots, bool))
    geoms = Geom(d.geom_xpos, d.geom_xmat, m.geom_size)
    for batch in layout.batches:
        each, margin = np.arange(len(batch.pairs)), Rows(layout.settings.margin, batch.pairs)
        mask: Rows | int
        if batch.routine.of_scene:
            rows, mask = Rows(batch.routine.of_scene(m, d), each), Rows(each >= 0, each)
        else:
            rows, mask = Rows(geoms, layout.geoms[batch.pairs]), _near(m, geoms, layout, batch)
        (found,) = sweep(
            functools.partial(_narrow_phase, batch),
            mask,
            [rows, margin],
            [Rows(found, batch.slots)],
            unroll=layout.unroll,
        )
    return found


def count(contacts: Contacts, layout: Layout) -> jax.Array:
    """`ncon`."""
    if not len(slots := np.arange(len(layout.pair_of))):
        return jnp.int32(0)
    mask, total = Rows(contacts.exists, slots), Rows(jnp.int32(0))
    return sweep(lambda: [jnp.int32(1)], mask, [], [total], unroll=layout.unroll)[0]


def frame(touch: Touch) -> jax.Array:
    """(3, 3): the normal and the tangents of one contact."""
    return jnp.stack([touch.normal, touch.tangent, jnp.cross(touch.normal, touch.tangent)])


def _narrow_phase(batch: Batch, rows: PyTree, margin: jax.Array) -> list[Contacts]:
    if batch.routine.of_pair:
        first, second = (jax.tree.map(operator.itemgetter(i), rows) for i in (0, 1))
        rows = batch.routine.of_pair(first, second, margin)
    return [Contacts(rows, rows.dist < margin)]


def _near(m: mjx.Model, geoms: Geom, layout: Layout, batch: Batch) -> Rows | int:
    """A mask of the pairs that may touch."""
    ids, count = layout.geoms[batch.pairs], len(batch.pairs)
    shape = pairs.shapes(layout.mj)[ids[0, 0]]
    if shape == "hfield" or (shape == "plane" and layout.unroll):
        return count

    def is_near(both: Geom, radii: jax.Array, margin: jax.Array) -> list[jax.Array]:
        offset = both.centre[1] - both.centre[0]
        if shape == "plane":
            return [offset @ both.axes[0, :, 2] < radii[1] + margin]
        return [offset @ offset < (radii.sum() + margin) ** 2]

    radii, each = set_const.bounding_radii(m), np.arange(count)
    reads = Rows(geoms, ids), Rows(radii, ids), Rows(layout.settings.margin, batch.pairs)
    (mask,) = sweep(
        is_near, count, reads, [Rows(jnp.zeros(count, bool), each)], unroll=layout.unroll
    )
    return Rows(mask, each)
