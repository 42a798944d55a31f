"""Solves with MJX, which alone has capstan friction. Each slot's contact becomes rows for it."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core import derivatives, devices
from jaxrl.fuse import forward_mode_only
from jaxrl.physics import costs
from jaxrl.physics.contact_rows import Row
from jaxrl.physics.contact_term import ContactTerm
from jaxrl.physics.data import Fields
from jaxrl.physics.quiet import mjx

_NO_REVERSE_MODE = (
    "Capstan friction needs MJX's solver, which has only forward mode: use `jax.jvp` or "
    "`jax.jacfwd`."
)


def solve(m: mjx.Model, d: mjx.Data, contacts: ContactTerm | None) -> Fields:
    """`qacc`, `qfrc_constraint`, and `efc_force` for the rows that `d` has."""
    count = d._impl.nefc

    def results(m: mjx.Model, d: mjx.Data) -> Fields:
        solved = mjx.solve(m, d)
        found = {"qacc": solved.qacc, "qfrc_constraint": solved.qfrc_constraint}
        return found | {"_impl.efc_force": solved._impl.efc_force[:count]}

    d = _with_contacts(m, d, contacts) if contacts else d
    if not (contacts and any(isinstance(x.cost, costs.Cone) for x in contacts.rows)):
        m = m.tree_replace({"opt.cone": mjx.ConeType.PYRAMIDAL})
    # It calls LAPACK, which can deadlock on a batch: see `linalg`.
    find = derivatives.sequential_vmap(results) if devices.platform() == "cpu" else results
    return {name: forward_mode_only(x, _NO_REVERSE_MODE) for name, x in find(m, d).items()}


def _with_contacts(m: mjx.Model, d: mjx.Data, contacts: ContactTerm) -> mjx.Data:
    efc, jacobians = d._impl, jax.jacfwd(contacts.residual)(d.qvel)
    rows, addresses, dims, frictions = [(efc.efc_J, efc.efc_aref, efc.efc_D)], [], [], []
    for table, jacobian in zip(contacts.rows, jacobians, strict=True):
        count, dim = table.reference.shape
        if isinstance(table.cost, costs.Cone):
            addresses += list(sum(len(x[1]) for x in rows) + dim * np.arange(count))
            dims += [dim] * count
            frictions.append(jnp.pad(table.cost.scale[:, 1:], ((0, 0), (0, 6 - dim))))
        rows.append(
            jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.vmap(_rows)(table, jacobian))
        )

    jacobian, reference, stiffness = map(jnp.concatenate, zip(*rows, strict=True))
    extra = len(reference) - efc.nefc
    padded = {x: jnp.pad(getattr(efc, x), (0, extra)) for x in ("efc_frictionloss", "efc_force")}
    contact = efc.contact.replace(
        dim=np.array(dims, int),
        efc_address=np.array(addresses, int),
        friction=jnp.vstack([efc.contact.friction, *frictions]),
    )
    given = {"efc_J": jacobian, "efc_aref": reference, "efc_D": stiffness, "contact": contact}
    return d.replace(_impl=efc.replace(nefc=len(reference), **padded, **given))


def _rows(row: Row, jacobian: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """J, aref and D of one slot, which are zeros if it has no contact."""
    cost, reference = row.cost, row.reference
    if isinstance(cost, costs.Pyramid):
        jacobian, reference = jax.vmap(cost.edges, 1, 1)(jacobian), cost.edges(reference)
    ratios = cost.scale**2 if isinstance(cost, costs.Cone) else jnp.ones_like(reference)
    return jacobian, reference, cost.stiffness * ratios
