"""MJX's stages put together as `mj_forward`, with two of them replaced.

The contact frames of capsules on planes are C MuJoCo's, and where `solver` applies, it takes
the place of MJX's. MJX keeps its intermediate results in `Data._impl`.
"""

from __future__ import annotations

import contextlib
import io

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.fuse import forward_mode_only
from jaxrl.physics import solver

with contextlib.redirect_stdout(io.StringIO()):  # MJX prints when Warp is not installed
    from mujoco import mjx as mjx

_ITERATIONS_TO_CONVERGE = 20  # a model that allows fewer is asking for an unconverged answer
_NO_REVERSE_MODE = (
    "This model needs MJX's solver, which has only forward mode: use `jax.jvp` or `jax.jacfwd`. "
    f"Reverse mode needs the Newton solver with at least {_ITERATIONS_TO_CONVERGE} iterations, "
    "pyramidal cones and no friction loss."
)


@jax.jit  # so that its many uses share one trace
def position_and_velocity(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """`mj_step1`: everything that does not depend on the controls."""
    for stage in (
        mjx.kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.crb, mjx.tendon_armature,
        mjx.factor_m, mjx.collision, _align_capsule_frames, mjx.make_constraint, mjx.transmission,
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
        solved = mjx.solve(m, d)
        results = {"qacc": solved.qacc, "qfrc_constraint": solved.qfrc_constraint}
        results["_impl.efc_force"] = solved._impl.efc_force
        return d.tree_replace(
            {k: forward_mode_only(x, _NO_REVERSE_MODE) for k, x in results.items()}
        )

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
