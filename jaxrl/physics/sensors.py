"""The sensors that MJX lacks or misreads: those of contacts, and of forces that tendons bear."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import constants, contact_sensors
from jaxrl.physics.layout import Layout
from jaxrl.physics.quiet import mjx

_SENSOR, _STAGE, _WRAP = mujoco.mjtSensor, mujoco.mjtStage, mujoco.mjtWrap


def hide_from_mjx(mj: mujoco.MjModel) -> None:
    """Turns the sensors of contacts into ones that MJX accepts and never computes."""
    ours = contact_sensors.hidden(mj)
    mj.sensor_type[ours], mj.sensor_needstage[ours] = _SENSOR.mjSENS_CLOCK, _STAGE.mjSTAGE_NONE


def position_and_velocity(m: mjx.Model, d: mjx.Data, layout: Layout) -> mjx.Data:
    """`mj_sensorPos` and `mj_sensorVel`."""
    if m.opt.disableflags & mjx.DisableBit.ACTUATION:
        d = d.tree_replace({"_impl.actuator_velocity": jnp.zeros(m.nu)})
    d = mjx.sensor_vel(m, mjx.sensor_pos(m, d))
    return contact_sensors.update(m, d, layout, _STAGE.mjSTAGE_POS, _STAGE.mjSTAGE_VEL)


def acceleration(m: mjx.Model, d: mjx.Data, layout: Layout) -> mjx.Data:
    """`mj_sensorAcc`."""
    pulled = d
    if constants.has(m.sensor_type, _SENSOR.mjSENS_FORCE, _SENSOR.mjSENS_TORQUE):
        pulled = d.replace(xfrc_applied=d.xfrc_applied + _pull_of_tendons(m, d, layout.mj))
    d = d.replace(sensordata=mjx.sensor_acc(m, pulled).sensordata)
    return contact_sensors.update(m, d, layout, _STAGE.mjSTAGE_ACC)


def _pull_of_tendons(m: mjx.Model, d: mjx.Data, mj: mujoco.MjModel) -> jax.Array:
    """(nbody, 6): what spatial tendons do to each body, as `xfrc_applied` would."""
    if not len(segments := _segments(mj)):
        return jnp.zeros_like(d.xfrc_applied)
    tendons, wraps, pulleys = segments.T
    sites = mj.wrap_objid[wraps[:, None] + np.arange(2)]
    bodies, points = mj.site_bodyid[sites], d.site_xpos[sites]
    span = points[:, 1] - points[:, 0]
    length = jnp.sqrt(jnp.maximum(jnp.sum(span**2, axis=1), mujoco.mjMINVAL))
    divisors = np.where(pulleys < 0, 1, mj.wrap_prm[pulleys])
    push = span * (_tendon_forces(m, d)[tendons] / divisors / length)[:, None]
    forces = jnp.stack([-push, push], axis=1)
    wrenches = jnp.concatenate([forces, jnp.cross(points - d.xipos[bodies], forces)], axis=-1)
    return jnp.zeros_like(d.xfrc_applied).at[bodies].add(wrenches)


def _segments(mj: mujoco.MjModel) -> np.ndarray:
    """[n, 3]: for each stretch from site to site, its tendon, its first wrap and its pulley's."""
    found = []
    for tendon, (start, count) in enumerate(zip(mj.tendon_adr, mj.tendon_num, strict=True)):
        pulley = -1
        for wrap, following in itertools.pairwise(range(start, start + count)):
            if mj.wrap_type[wrap] == int(_WRAP.mjWRAP_PULLEY):
                pulley = wrap
            elif mj.wrap_type[wrap] == mj.wrap_type[following] == int(_WRAP.mjWRAP_SITE):
                found.append((tendon, wrap, pulley))
    return np.array(found, int)


def _tendon_forces(m: mjx.Model, d: mjx.Data) -> jax.Array:
    """(ntendon,): the sum of the springs, dampers, actuators and constraints along each.

    MJX keeps only the generalised force, J' times these. So they are its derivative by J.
    """

    def on_first_dof(jacobian: jax.Array) -> jax.Array:
        given = d.tree_replace({"_impl.ten_J": jacobian})
        moment = mjx.transmission(m, given)._impl.actuator_moment
        rows = mjx.make_constraint(m, given)._impl.efc_J
        passive = mjx.passive(m, given).qfrc_passive
        return (passive + d.actuator_force @ moment + d._impl.efc_force @ rows)[0]

    return jax.grad(on_first_dof)(d._impl.ten_J)[:, 0]
