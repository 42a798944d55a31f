"""MJX's stages put together as `mj_forward` and `mj_step`, with two of them replaced.

The contact frames of capsules on planes are C MuJoCo's, and where `solver` applies, it takes
the place of MJX's. MJX keeps its intermediate results in `Data._impl`.
"""

from __future__ import annotations

import contextlib
import io

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics import solver

with contextlib.redirect_stdout(io.StringIO()):  # MJX prints when Warp is not installed
    from mujoco import mjx as mjx

_ITERATIONS_TO_CONVERGE = 20  # a model that allows fewer is asking for an unconverged answer


def position_and_velocity(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """`mj_step1`: everything that does not depend on the controls."""
    for stage in (
        mjx.kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.crb, mjx.tendon_armature,
        mjx.factor_m, mjx.collision, _align_capsule_frames, mjx.make_constraint, mjx.transmission,
        mjx.sensor_pos, mjx.fwd_velocity, mjx.sensor_vel,
    ):  # fmt: skip
        d = stage(m, d)
    return d


def forward(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    d = mjx.fwd_acceleration(m, mjx.fwd_actuation(m, position_and_velocity(m, d)))
    return mjx.sensor_acc(m, _constrain(m, d))


def step(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    d = forward(m, d)
    if m.opt.integrator == mjx.IntegratorType.EULER:
        return mjx.euler(m, d)
    if m.opt.integrator == mjx.IntegratorType.IMPLICITFAST:
        return mjx.implicit(m, d)
    return _runge_kutta(m, d) if m.nq == m.nv and not m.na else mjx.rungekutta4(m, d)


def _align_capsule_frames(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """Points the friction pyramid of a capsule on a plane along the capsule.

    MJX does that only for a capsule that leans by more than 30 degrees. A pyramid is not round,
    so a humanoid that lands on an upright shin would slide differently.
    """
    contact = d._impl.contact
    if not d._impl.ncon:
        return d
    types = jnp.asarray(m.geom_type)[contact.geom]
    applies = (types[:, 0] == mjx.GeomType.PLANE) & (types[:, 1] == mjx.GeomType.CAPSULE)

    @jax.vmap
    def align(applies: jax.Array, frame: jax.Array, axis: jax.Array) -> jax.Array:
        normal = frame[0]
        lean = axis - normal * (normal @ axis)
        leans = lean @ lean > 1e-24
        tangent = lean / jnp.sqrt(jnp.where(leans, lean @ lean, 1))
        upright = jnp.where(jnp.abs(normal[0]) < 0.5, jnp.eye(3)[0], jnp.eye(3)[2])
        tangent = jnp.where(leans, tangent, _unit(upright - normal * (normal @ upright)))
        return jnp.where(applies, jnp.stack([normal, tangent, jnp.cross(normal, tangent)]), frame)

    frame = align(applies, contact.frame, d.geom_xmat[contact.geom[:, 1], :, 2])
    return d.tree_replace({"_impl.contact.frame": frame})


def _unit(x: jax.Array) -> jax.Array:
    return x / jnp.sqrt(jnp.maximum(x @ x, 1e-12))


def _constrain(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    efc = d._impl
    if not efc.efc_J.size:
        return d.replace(qacc=d.qacc_smooth)
    if (
        efc.nf
        or (efc.ncon and m.opt.cone != mjx.ConeType.PYRAMIDAL)
        or m.opt.solver != mjx.SolverType.NEWTON
        or m.opt.iterations < _ITERATIONS_TO_CONVERGE
    ):
        return mjx.solve(m, d)

    is_equality = jnp.asarray(np.arange(efc.nefc) < efc.ne)
    problem = solver.Problem(
        mjx.full_m(m, d), d.qfrc_smooth, efc.efc_J, efc.efc_D, efc.efc_aref, is_equality
    )
    qacc = solver.solve(problem, d.qacc_warmstart)
    residual = problem.residual(qacc)
    return d.tree_replace(
        {
            "qacc": qacc,
            # Equal to J' efc_force, without the rounding error that stiff rows magnify.
            "qfrc_constraint": problem.mass @ qacc - problem.force,
            "_impl.efc_force": -problem.weights(residual) * residual,
        }
    )


def _runge_kutta(m: mjx.Model, start: mjx.Data) -> mjx.Data:
    """The classical fourth-order method, for a model with no quaternions or activations."""
    dt = m.opt.timestep

    def stage(d: mjx.Data, reach: jax.Array) -> tuple[mjx.Data, jax.Array]:
        qpos, qvel = start.qpos + reach * dt * d.qvel, start.qvel + reach * dt * d.qacc
        d = forward(m, start.replace(qpos=qpos, qvel=qvel)).replace(sensordata=start.sensordata)
        return d, jnp.stack([d.qvel, d.qacc])

    last, rates = jax.lax.scan(stage, start, jnp.array([0.5, 0.5, 1.0]))
    qvel, qacc = (jnp.stack([start.qvel, start.qacc]) + 2 * rates[0] + 2 * rates[1] + rates[2]) / 6
    return last.replace(
        qpos=start.qpos + dt * qvel,
        qvel=start.qvel + dt * qacc,
        qacc=qacc,
        qacc_warmstart=last.qacc,
    )
