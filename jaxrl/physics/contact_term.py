"""The contacts' term of the solver's cost, in sweeps over those that exist.

A contact sees the acceleration only through those of its two bodies, and acts only through their
wrenches. So no row of the Jacobian is stored. Against a fixed geom, its Hessian is a 6 x 6 block
that joins its body's, and goes down the tree as a composite inertia does.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from jax.typing import DTypeLike

from jaxrl._core.types import PyTree
from jaxrl.fuse import Rows, sweep
from jaxrl.physics import contact_rows, tree
from jaxrl.physics.contact_rows import Row
from jaxrl.physics.contacts import Contacts
from jaxrl.physics.costs import Excess
from jaxrl.physics.layout import Group, Layout
from jaxrl.physics.linalg import dot, take
from jaxrl.physics.quiet import mjx
from jaxrl.physics.terms import Term

_Tables = Sequence[jax.Array]
"""For each group, (slots, condim)."""


class ContactTerm(Term):
    layout: Layout = struct.field(pytree_node=False)
    exists: jax.Array  # (slots,)
    rows: tuple[Row, ...]  # for each group, a table
    dofs: jax.Array  # `cdof`, (nv, 6)

    @classmethod
    def of(cls, m: mjx.Model, d: mjx.Data, contacts: Contacts, layout: Layout) -> Self:
        mj, given = layout.mj, contact_rows.parameters(m, layout)

        def prepare(group: Group) -> Row:
            roots = mj.body_rootid[group.bodies]
            reads = [
                Rows(contacts.touch, group.slots),
                Rows(given, layout.pair_of[group.slots]),
                Rows(group.is_swapped, _each(group)),
                Rows(d.subtree_com, roots[:, :1] if (roots == roots[:, :1]).all() else roots),
                Rows(d.cvel, group.bodies),
            ]
            row = functools.partial(contact_rows.row, mj, group.dim)
            return _tabulate(layout, contacts.exists, group, row, reads)

        return cls(layout, contacts.exists, tuple(map(prepare, layout.groups)), d.cdof)

    def residual(self, acceleration: jax.Array) -> _Tables:
        def residual(row: Row, bodies: jax.Array) -> jax.Array:
            return row.motion(bodies) - row.reference

        bodies = self._of_bodies(acceleration)
        return [
            _tabulate(
                self.layout, self.exists, g, residual, [Rows(x, _each(g)), Rows(bodies, g.bodies)]
            )
            for g, x in zip(self.layout.groups, self.rows, strict=True)
        ]

    def value(self, residual: _Tables) -> jax.Array:
        return self._sum(lambda row, x: row.cost.value(x), self._zeros(), residual)

    def section(self, residual: _Tables, direction: jax.Array) -> tuple[PyTree, jax.Array]:
        sections, departs, bodies = [], jnp.array(False), self._of_bodies(direction)
        for group, *both in zip(self.layout.groups, self.rows, residual, strict=True):
            section, departs = sweep(
                lambda row, residual, bodies: row.cost.section(residual, row.motion(bodies)),
                Rows(self.exists, group.slots),
                [*(Rows(x, _each(group)) for x in both), Rows(bodies, group.bodies)],
                [Rows(None, _each(group)), Rows(departs)],
                unroll=self.layout.unroll,
            )
            sections.append(section)
        return sections, departs

    def excess(self, section: PyTree, length: jax.Array) -> Excess:
        return self._sum(lambda row, x: row.cost.excess(x, length), (self._zeros(),) * 3, section)

    def derivatives(self, residual: _Tables) -> tuple[jax.Array, jax.Array]:
        mj, unroll = self.layout.mj, self.layout.unroll
        wrenches, blocks = self._zeros(mj.nbody, 6), self._zeros(mj.nbody, 21)
        entries = self._zeros(mj.nv * (mj.nv + 1) // 2 + 1)  # the last one is for padding
        for group, rows, table in zip(self.layout.groups, self.rows, residual, strict=True):
            mask, reads = Rows(self.exists, group.slots), [Rows((rows, table), _each(group))]
            if group.bodies.shape[1] == 1 and not unroll:
                writes = Rows(wrenches, group.bodies), Rows(blocks, group.bodies[:, 0])
                wrenches, blocks = sweep(_against_the_world, mask, reads, writes)
                continue
            dofs, signs, kinds = _paths(mj, group.bodies)
            i, j = np.tril_indices(dofs.shape[1])
            places = np.where(
                signs[:, i] * signs[:, j], _packed(dofs[:, i], dofs[:, j]), len(entries) - 1
            )
            wrenches, entries = sweep(
                functools.partial(_along_a_path, group.bodies.shape[1]),
                mask,
                [*reads, Rows(self.dofs, dofs[kinds]), Rows(signs.astype(self.dofs.dtype), kinds)],
                [Rows(wrenches, group.bodies), Rows(entries, places[kinds])],
                unroll=unroll,
            )

        gradient = tree.generalised(mj, self.dofs, wrenches)
        hessian = take(entries, _packed(*np.indices((mj.nv, mj.nv))))
        if not unroll:
            places = blocks.shape[1] * mj.dof_bodyid[:, None, None] + _packed(*np.indices((6, 6)))
            composite = take(tree.subtree_sums(mj, blocks).ravel(), places)
            responses = jnp.sum(composite * self.dofs[:, None], axis=2)
            hessian += jnp.where(tree.movers(mj)[mj.dof_bodyid], dot(responses, self.dofs.T), 0)
        return gradient, hessian

    def forces(self, residual: _Tables, dtype: DTypeLike) -> jax.Array:
        """(slots, 6): `mj_contactForce`."""

        def force(row: Row, residual: jax.Array) -> PyTree:
            return [jnp.pad(-row.cost.gradient(residual), (0, 6 - len(residual))).astype(dtype)]

        table = jnp.zeros((len(self.exists), 6), dtype)
        for group, *both in zip(self.layout.groups, self.rows, residual, strict=True):
            (table,) = sweep(
                force,
                Rows(self.exists, group.slots),
                [Rows(x, _each(group)) for x in both],
                [Rows(table, group.slots)],
                unroll=self.layout.unroll,
            )
        return table

    def astype(self, dtype: DTypeLike) -> Self:
        cast = functools.partial(jax.tree.map, lambda x: x.astype(dtype))
        pairs = zip(self.layout.groups, self.rows, strict=True)
        rows = (_tabulate(self.layout, self.exists, g, cast, [Rows(x, _each(g))]) for g, x in pairs)
        return self.replace(rows=tuple(rows), dofs=cast(self.dofs))

    def _of_bodies(self, acceleration: jax.Array) -> jax.Array:
        """(nbody, 6)."""
        movers = tree.movers(self.layout.mj).astype(acceleration.dtype)
        return dot(movers * acceleration[None], self.dofs)

    def _sum(self, function: Callable[..., PyTree], total: PyTree, tables: PyTree) -> PyTree:
        for group, *each in zip(self.layout.groups, self.rows, tables, strict=True):
            (total,) = sweep(
                lambda *rows: [function(*rows)],
                Rows(self.exists, group.slots),
                [Rows(x, _each(group)) for x in each],
                [Rows(total)],
                unroll=self.layout.unroll,
            )
        return total

    def _zeros(self, *shape: int) -> jax.Array:
        return jnp.zeros(shape, self.dofs.dtype)


def _against_the_world(both: tuple[Row, jax.Array]) -> PyTree:
    row, residual = both
    jacobian = row.jacobian(*(x(6, dtype=residual.dtype) for x in (jnp.eye, jnp.ones)))
    block = dot(row.cost.weigh(residual, jacobian).T, jacobian)
    return row.wrenches(row.cost.gradient(residual), 1), block[np.tril_indices(6)]


def _along_a_path(
    sides: int, both: tuple[Row, jax.Array], dofs: jax.Array, signs: jax.Array
) -> PyTree:
    row, residual = both
    jacobian = row.jacobian(dofs, signs)
    block = dot(row.cost.weigh(residual, jacobian).T, jacobian)
    return row.wrenches(row.cost.gradient(residual), sides), block[np.tril_indices(len(dofs))]


def _paths(mj: mujoco.MjModel, bodies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The degrees of freedom that move one of a contact's bodies and not the other.

    Returns:
      For each distinct pair of bodies, those and their signs, padded with zeros to the longest.
      Then each contact's pair.
    """
    distinct, kinds = np.unique(bodies, axis=0, return_inverse=True)
    moves = tree.movers(mj).astype(int)[distinct]
    signs = moves[:, -1] - moves[:, :-1].sum(axis=1)
    dofs = np.argsort(signs == 0, axis=1, kind="stable")[:, : np.abs(signs).sum(axis=1).max()]
    return dofs, np.take_along_axis(signs, dofs, axis=1), kinds.ravel()


def _packed(i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Where an entry of a symmetric matrix is in its lower triangle, row by row."""
    return np.maximum(i, j) * (np.maximum(i, j) + 1) // 2 + np.minimum(i, j)


def _each(group: Group) -> np.ndarray:
    return np.arange(len(group.slots))


def _tabulate(
    layout: Layout,
    exists: jax.Array,
    group: Group,
    function: Callable[..., PyTree],
    reads: Sequence[Rows],
) -> PyTree:
    """A table of what `function` returns for each of a group's contacts."""
    mask, writes = Rows(exists, group.slots), [Rows(None, _each(group))]
    return sweep(lambda *rows: [function(*rows)], mask, reads, writes, unroll=layout.unroll)[0]
