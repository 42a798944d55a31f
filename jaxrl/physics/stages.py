"""MJX's stages put together as `mj_forward`, with two of them changed.

`contacts` brings MJX's contacts closer to C MuJoCo's, and where `solver` applies, it takes the
place of MJX's. MJX keeps its intermediate results in `Data._impl`.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.fuse import forward_mode_only
from jaxrl.physics import contacts, costs, solver
from jaxrl.physics.quiet import mjx as mjx

_ITERATIONS_TO_CONVERGE = 20  # a model that allows fewer is asking for an unconverged answer
_NO_REVERSE_MODE = (
    "This model needs MJX's solver, which has only forward mode: use `jax.jvp` or `jax.jacfwd`. "
    f"Reverse mode needs the Newton solver with at least {_ITERATIONS_TO_CONVERGE} iterations, "
    "and no capstan friction."
)


@jax.jit  # so that its many uses share one trace
def position_and_velocity(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """`mj_step1`: everything that does not depend on the controls."""
    for stage in (
        mjx.kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.crb, mjx.tendon_armature,
        mjx.factor_m, mjx.collision, contacts.refine, mjx.make_constraint, mjx.transmission,
        mjx.sensor_pos, mjx.fwd_velocity, mjx.sensor_vel,
    ):  # fmt: skip
        d = stage(m, d)
    return d


def forward(m: mjx.Model, d: mjx.Data, *, actuation: bool = True) -> mjx.Data:
    d = position_and_velocity(m, d)
    if not actuation:
        m = disable(m, mjx.DisableBit.ACTUATION)
        d = d.replace(actuator_force=jnp.zeros_like(d.actuator_force))
    d = mjx.fwd_acceleration(m, mjx.fwd_actuation(m, d))
    return mjx.sensor_acc(m, _constrain(m, d))


def disable(m: mjx.Model, flag: mjx.DisableBit) -> mjx.Model:
    return m.tree_replace({"opt.disableflags": m.opt.disableflags | flag})


def _constrain(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    efc = d._impl
    if not efc.efc_J.size:
        return d.replace(qacc=d.qacc_smooth)
    if (
        m._impl.ncap
        or m.opt.solver != mjx.SolverType.NEWTON
        or m.opt.iterations < _ITERATIONS_TO_CONVERGE
    ):
        solved = mjx.solve(m, d)
        results = {"qacc": solved.qacc, "qfrc_constraint": solved.qfrc_constraint}
        results["_impl.efc_force"] = solved._impl.efc_force
        return d.tree_replace(
            {k: forward_mode_only(x, _NO_REVERSE_MODE) for k, x in results.items()}
        )

    problem = solver.Problem(mjx.full_m(m, d), d.qfrc_smooth, _constraints(m, d))
    qacc = solver.solve(problem, d.qacc_warmstart)
    forces = [-rows.gradient(rows.residual(qacc)).ravel() for rows in problem.constraints]
    return d.tree_replace(
        {
            "qacc": qacc,
            # Equal to J' efc_force, without the rounding error that stiff rows magnify.
            "qfrc_constraint": problem.mass @ qacc - problem.force,
            "_impl.efc_force": jnp.concatenate(forces),
        }
    )


def _constraints(m: mjx.Model, d: mjx.Data) -> tuple[costs.Rows, ...]:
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
            cones.append(costs.Cones(*take(rows + np.arange(dim)), scale))
            end = min(end, rows.min())

    equal, rubbing, one_sided = np.split(np.arange(end), [efc.ne, efc.ne + efc.nf])
    kinds = (
        costs.Springs(*take(equal), jnp.ones(equal.shape, bool)),
        costs.DryFriction(*take(rubbing), efc.efc_frictionloss[rubbing]),
        costs.Springs(*take(one_sided), jnp.zeros(one_sided.shape, bool)),
        *cones,
    )
    return tuple(rows for rows in kinds if rows.stiffness.size)
