"""The `implicitfast` integrator: implicit in the forces that depend on velocity along a branch."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.fuse import solve_symmetric
from jaxrl.physics import linalg, stages
from jaxrl.physics.quiet import mjx


def acceleration(m: mjx.Model, d: mjx.Data, mj: mujoco.MjModel) -> jax.Array:
    """(nv,): the change of velocity over the step, divided by the time step."""
    force, damping = d.qfrc_smooth + d.qfrc_constraint, -m.opt.timestep * _derivative(m, d, mj)
    entries = np.repeat(np.arange(m.nv), m.M_rownnz), m.M_colind
    damped = d.tree_replace({"_impl.M": d._impl.M + damping[entries]})
    qacc = solve_symmetric(mjx.full_m(m, damped), force)

    # A free body on its own also has its gyroscopic forces, which would otherwise gain energy.
    for tree in np.flatnonzero(mj.tree_dofnum == 6):
        dofs = slice(first := mj.tree_dofadr[tree], first + 6)
        if mj.jnt_type[mj.dof_jntid[first]] == int(mujoco.mjtJoint.mjJNT_FREE):
            gyroscopic = m.opt.timestep * _bias_derivative(m, d, dofs)
            block = (mjx.full_m(m, d) + damping)[dofs, dofs] + gyroscopic
            qacc = qacc.at[dofs].set(linalg.solve(block, force[dofs]))
    return qacc


def _derivative(m: mjx.Model, d: mjx.Data, mj: mujoco.MjModel) -> jax.Array:
    """(nv, nv): of the passive and actuator forces, by the velocity."""
    spans = zip(mj.ten_J_rowadr, mj.ten_J_rownnz, strict=True)
    tendons = np.array([_on_one_branch(mj, mj.ten_J_colind[a : a + n]) for a, n in spans], bool)
    passive = stages.disable(m, mjx.DisableBit.ACTUATION)
    total = mjx.deriv_smooth_vel(passive.replace(tendon_damping=m.tendon_damping * tendons), d)
    if total is None:
        total = jnp.zeros((m.nv, m.nv))
    if not m.nu or m.opt.disableflags & mjx.DisableBit.ACTUATION:
        return total

    def forces(velocity: jax.Array) -> jax.Array:
        unlimited = m.replace(
            actuator_forcelimited=np.zeros_like(m.actuator_forcelimited),
            tendon_actfrclimited=np.zeros_like(m.tendon_actfrclimited),
        )
        moving = d.tree_replace({"_impl.actuator_velocity": velocity})
        return mjx.fwd_actuation(unlimited, moving).actuator_force

    _, slopes = jax.jvp(forces, (d._impl.actuator_velocity,), (jnp.ones_like(d.actuator_force),))
    counts = [_is_implicit(m, d, mj, tendons, actuator) for actuator in range(m.nu)]
    moment = d._impl.actuator_moment
    return total + moment.T * jnp.where(jnp.array(counts), slopes, 0) @ moment


def _is_implicit(
    m: mjx.Model, d: mjx.Data, mj: mujoco.MjModel, tendons: np.ndarray, actuator: int
) -> jax.Array:
    """Whether an actuator keeps to one branch, and no limit holds its force."""

    def within(force: jax.Array, limited: bool, limits: jax.Array) -> jax.Array:
        # A tendon's forces are scaled down to its limit, so their sum is there only to rounding.
        low, high = limits + np.array([1, -1]) * 8 * jnp.finfo(force.dtype).eps * abs(limits)
        return ~np.bool_(limited) | ((low < force) & (force < high))

    kind, (target, reference) = mj.actuator_trntype[actuator], mj.actuator_trnid[actuator]
    limits = mj.actuator_forcelimited[actuator], m.actuator_forcerange[actuator]
    is_free = within(d.actuator_force[actuator], *limits)
    if kind == mjx.TrnType.TENDON:
        peers = (mj.actuator_trntype == kind) & (mj.actuator_trnid[:, 0] == target)
        limits = mj.tendon_actfrclimited[target], mj.tendon_actfrcrange[target]
        return is_free & tendons[target] & within(d.actuator_force[peers].sum(), *limits)
    if kind == mjx.TrnType.SITE:
        bodies = mj.body_weldid[mj.site_bodyid[[x for x in (target, reference) if x >= 0]]]
        dofs = mj.body_dofadr[bodies]
        return is_free & _on_one_branch(mj, dofs[dofs >= 0])
    limits = mj.jnt_actfrclimited[target], mj.jnt_actfrcrange[target]
    return is_free & within(d.qfrc_actuator[mj.jnt_dofadr[target]], *limits)


def _on_one_branch(mj: mujoco.MjModel, dofs: np.ndarray) -> bool:
    """Whether these degrees of freedom all lie between the last of them and the root."""
    others, dof = set(dofs), dofs.max(initial=-1)
    while dof >= 0:
        others.discard(dof)
        dof = mj.dof_parentid[dof]
    return not others


def _bias_derivative(m: mjx.Model, d: mjx.Data, dofs: slice) -> jax.Array:
    """(6, 6): of a free body's centripetal and gyroscopic forces, by its velocity."""

    def bias(velocity: jax.Array) -> jax.Array:
        moving = d.replace(qvel=d.qvel.at[dofs].set(velocity))
        return mjx.rne(m, mjx.com_vel(m, moving)).qfrc_bias[dofs]

    return jax.jacfwd(bias)(d.qvel[dofs])
