"""Makes MJX's rows of constraints, and hands them to a solver."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core import derivatives, devices
from jaxrl.fuse import forward_mode_only
from jaxrl.physics import costs, solver, support
from jaxrl.physics.data import Fields
from jaxrl.physics.kinematics import kinematics, rate_of_qpos
from jaxrl.physics.quiet import mjx

_NO_REVERSE_MODE = (
    "This model needs MJX's solver, which has only forward mode: use `jax.jvp` or `jax.jacfwd`. "
    "Reverse mode needs the Newton solver with at least "
    f"{support.ITERATIONS_TO_CONVERGE} iterations, and no capstan friction."
)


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


def solve(m: mjx.Model, d: mjx.Data, *, in_float64: bool) -> mjx.Data:
    """`mj_fwdConstraint`."""
    if not d._impl.efc_J.size:
        return d.replace(qacc=d.qacc_smooth)
    if (
        m._impl.ncap
        or m.opt.solver != mjx.SolverType.NEWTON
        or m.opt.iterations < support.ITERATIONS_TO_CONVERGE
    ):
        return d.tree_replace(_solve_with_mjx(m, d))

    problem = solver.Problem(mjx.full_m(m, d), d.qfrc_smooth, _by_kind(m, d))
    find = solver.solution_in_float64 if in_float64 else solver.solution
    qacc, forces = find(problem, d.qacc_warmstart)
    return d.tree_replace(
        {
            "qacc": qacc,
            # Equal to J' efc_force, without the rounding error that stiff rows magnify.
            "qfrc_constraint": problem.mass @ qacc - problem.force,
            "_impl.efc_force": forces,
        }
    )


def _solve_with_mjx(m: mjx.Model, d: mjx.Data) -> Fields:
    def results(m: mjx.Model, d: mjx.Data) -> Fields:
        solved = mjx.solve(m, d)
        found = {"qacc": solved.qacc, "qfrc_constraint": solved.qfrc_constraint}
        return found | {"_impl.efc_force": solved._impl.efc_force}

    # It calls LAPACK, which can deadlock on a batch: see `linalg`.
    solve = derivatives.sequential_vmap(results) if devices.platform() == "cpu" else results
    return {name: forward_mode_only(x, _NO_REVERSE_MODE) for name, x in solve(m, d).items()}


def _by_kind(m: mjx.Model, d: mjx.Data) -> tuple[costs.Constraints, ...]:
    """MJX's rows by kind, in their order: equalities, friction, limits, then contacts by size."""
    efc, contact = d._impl, d._impl.contact

    def take(rows: np.ndarray) -> tuple[jax.Array, jax.Array, jax.Array]:
        span = slice(rows.min(initial=efc.nefc), rows.max(initial=0) + 1)
        reference, stiffness = (x[span].reshape(rows.shape) for x in (efc.efc_aref, efc.efc_D))
        return efc.efc_J[span].reshape(*rows.shape, m.nv), reference, stiffness

    cones, end = [], efc.nefc
    if m.opt.cone == mjx.ConeType.ELLIPTIC:
        for dim in sorted(set(contact.dim) - {1}):
            (chosen,) = np.nonzero(contact.dim == dim)
            friction, rows = contact.friction[chosen, : dim - 1], contact.efc_address[chosen, None]
            scale = jnp.hstack([friction[:, :1] / jnp.sqrt(m.opt.impratio), friction])
            cones.append(costs.EllipticCones(*take(rows + np.arange(dim)), scale))
            end = min(end, rows.min())

    equal, rubbing, one_sided = np.split(np.arange(end), [efc.ne, efc.ne + efc.nf])
    kinds = (
        costs.Quadratic(*take(equal), jnp.ones(equal.shape, bool)),
        costs.FrictionLoss(*take(rubbing), efc.efc_frictionloss[rubbing]),
        costs.Quadratic(*take(one_sided), jnp.zeros(one_sided.shape, bool)),
        *cones,
    )
    return tuple(rows for rows in kinds if rows.stiffness.size)
