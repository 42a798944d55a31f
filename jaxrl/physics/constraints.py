"""Makes MJX's rows for the constraints other than contacts, and solves for all of them."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics import capstan, costs, solver, support
from jaxrl.physics.contact_term import ContactTerm
from jaxrl.physics.contacts import Contacts
from jaxrl.physics.data import Fields
from jaxrl.physics.kinematics import kinematics, rate_of_qpos
from jaxrl.physics.layout import Layout
from jaxrl.physics.linalg import dot
from jaxrl.physics.quiet import mjx
from jaxrl.physics.terms import Dense


def make(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """`mj_makeConstraint`. MJX omits the centripetal term of connections and welds."""
    d = mjx.make_constraint(m, d)
    count = 3 * np.sum(m.eq_type == mjx.EqType.CONNECT) + 6 * np.sum(m.eq_type == mjx.EqType.WELD)
    if not (count and d._impl.ne):
        return d

    def velocities(qpos: jax.Array) -> jax.Array:
        moved = mjx.com_pos(m, kinematics(m, d.replace(qpos=qpos)))
        return mjx.make_constraint(m, moved)._impl.efc_J[:count] @ d.qvel

    _, centripetal = jax.jvp(velocities, (d.qpos,), (rate_of_qpos(m, d),))
    return d.tree_replace({"_impl.efc_aref": d._impl.efc_aref.at[:count].add(-centripetal)})


def solve(
    m: mjx.Model, d: mjx.Data, contacts: Contacts, layout: Layout
) -> tuple[mjx.Data, jax.Array]:
    """`mj_fwdConstraint`, with the force of each slot's contact, (slots, 6)."""
    dtype, forces = d.qpos.dtype, jnp.zeros((0, 6))
    touching = ContactTerm.of(m, d, contacts, layout) if layout.groups else None
    if not (terms := tuple(x for x in (*_by_kind(d), touching) if x is not None)):
        return d.replace(qacc=d.qacc_smooth, qfrc_constraint=jnp.zeros(m.nv)), forces

    problem = solver.Problem(mjx.full_m(m, d), d.qfrc_smooth, terms)
    # Float32 would lose the inertia beside constraints that are so stiff.
    widens = layout.is_stiff and dtype != jnp.float64 and not m._impl.ncap
    with jax.enable_x64() if widens else contextlib.nullcontext():
        if widens:
            problem = problem.astype(jnp.float64)
        found = capstan.solve(m, d, touching) if m._impl.ncap else _minimise(m, d, problem)
        if isinstance(last := problem.terms[-1], ContactTerm):
            forces = last.forces(last.residual(found["qacc"]), dtype)
        found = {name: x.astype(dtype) for name, x in found.items()}
    return d.tree_replace(found), forces


def _minimise(m: mjx.Model, d: mjx.Data, problem: solver.Problem) -> Fields:
    guess, opt = d.qacc_warmstart.astype(problem.force.dtype), m.opt
    stops_early = opt.solver == mjx.SolverType.NEWTON and support.stops_early(opt)
    if stops_early:
        is_warm = not opt.disableflags & mjx.DisableBit.WARMSTART
        qacc = solver.solve_partly(
            problem, guess if is_warm else None, opt.iterations, opt.ls_iterations
        )
    else:
        qacc = solver.solve(problem, guess)

    # At the minimum this is J' efc_force, without the rounding error that stiff rows magnify.
    total = dot(problem.mass, qacc) - problem.force
    if stops_early:
        total = -jnp.stack([x.derivatives(x.residual(qacc))[0] for x in problem.terms]).sum(axis=0)
    rows = (-x.cost.gradient(x.residual(qacc)) for x in problem.terms if isinstance(x, Dense))
    forces = jnp.concatenate([qacc[:0], *rows])
    return {"qacc": qacc, "qfrc_constraint": total, "_impl.efc_force": forces}


def _by_kind(d: mjx.Data) -> list[Dense]:
    """MJX's rows in their order: equalities, friction and limits."""
    efc = d._impl
    equal, rubbing, limits = map(
        slice, (0, efc.ne, efc.ne + efc.nf), (efc.ne, efc.ne + efc.nf, None)
    )
    kinds = (
        (equal, costs.Quadratic(efc.efc_D[equal], is_equality=True)),
        (rubbing, costs.FrictionLoss(efc.efc_D[rubbing], efc.efc_frictionloss[rubbing])),
        (limits, costs.Quadratic(efc.efc_D[limits])),
    )
    return [Dense(efc.efc_J[x], efc.efc_aref[x], cost) for x, cost in kinds if cost.stiffness.size]
