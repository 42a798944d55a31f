"""The sensors that MJX lacks or misreads: those of contacts, and of forces that tendons bear."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.fuse import Rows, sweep
from jaxrl.physics import constants, contact_sensors, contacts
from jaxrl.physics.collision.geometry import Touch
from jaxrl.physics.contact_sensors import Scene
from jaxrl.physics.contacts import Contacts
from jaxrl.physics.layout import Layout
from jaxrl.physics.quiet import mjx

_SENSOR, _STAGE = mujoco.mjtSensor, mujoco.mjtStage


def hide_from_mjx(mj: mujoco.MjModel) -> None:
    """Turns the sensors of contacts into ones that MJX accepts and never computes."""
    ours = contact_sensors.hidden(mj)
    mj.sensor_type[ours], mj.sensor_needstage[ours] = _SENSOR.mjSENS_CLOCK, _STAGE.mjSTAGE_NONE


def position_and_velocity(m: mjx.Model, d: mjx.Data, found: Contacts, layout: Layout) -> mjx.Data:
    """`mj_sensorPos` and `mj_sensorVel`."""
    if m.opt.disableflags & mjx.DisableBit.ACTUATION:
        d = d.tree_replace({"_impl.actuator_velocity": jnp.zeros(m.nu)})
    scene = Scene(mjx.sensor_vel(m, mjx.sensor_pos(m, d)), found, jnp.zeros((len(found.exists), 6)))
    return contact_sensors.update(scene, layout, _STAGE.mjSTAGE_POS, _STAGE.mjSTAGE_VEL)


def acceleration(m: mjx.Model, scene: Scene, layout: Layout) -> mjx.Data:
    """`mj_sensorAcc` and `cfrc_ext`. MJX is given the forces that it lacks as applied ones."""
    d = scene.d
    others = _push_of_contacts(scene, layout) + _pull_of_tendons(m, d)
    pulled = d.replace(xfrc_applied=d.xfrc_applied + others)
    found = {
        "sensordata": mjx.sensor_acc(m, pulled).sensordata,
        "_impl.cfrc_ext": mjx.rne_postconstraint(m, pulled)._impl.cfrc_ext,
    }
    return contact_sensors.update(
        scene._replace(d=d.tree_replace(found)), layout, _STAGE.mjSTAGE_ACC
    )


def _push_of_contacts(scene: Scene, layout: Layout) -> jax.Array:
    """(nbody, 6): what contacts do to each body, as `xfrc_applied` would."""
    totals, slots = jnp.zeros_like(scene.d.xfrc_applied), np.arange(len(layout.pair_of))

    def push(touch: Touch, local: jax.Array, centres: jax.Array) -> list[jax.Array]:
        force, torque = local.reshape(2, 3) @ contacts.frame(touch)
        first, second = (
            jnp.append(force, torque + jnp.cross(touch.pos - x, force)) for x in centres
        )
        return [jnp.stack([-first, second])]

    if not len(slots):
        return totals
    reads = (
        Rows(scene.contacts.touch, slots),
        Rows(scene.forces, slots),
        Rows(scene.d.xipos, layout.bodies),
    )
    mask, writes = Rows(scene.contacts.exists, slots), [Rows(totals, layout.bodies)]
    return sweep(push, mask, reads, writes, unroll=layout.unroll)[0]


def _pull_of_tendons(m: mjx.Model, d: mjx.Data) -> jax.Array:
    """(nbody, 6): what spatial tendons do to each body, as `xfrc_applied` would.

    Their forces work through their lengths, which depend on where sites and geoms are.
    """
    totals = jnp.zeros_like(d.xfrc_applied)
    if not constants.has(m.wrap_type, mujoco.mjtWrap.mjWRAP_SITE):
        return totals
    poses = {name: getattr(d, name) for name in ("site_xpos", "geom_xpos", "geom_xmat")}
    _, pull = jax.vjp(lambda x: mjx.tendon(m, d.replace(**x)).ten_length, poses)
    (forces,) = pull(_tendon_forces(m, d))
    twists = jnp.cross(d.geom_xmat, forces["geom_xmat"], axis=1).sum(axis=2)
    for name, bodies, own in (
        ("site_xpos", m.site_bodyid, 0),
        ("geom_xpos", m.geom_bodyid, twists),
    ):
        torques = own + jnp.cross(poses[name] - d.xipos[bodies], forces[name])
        totals = totals.at[bodies].add(jnp.hstack([forces[name], torques]))
    return totals


def _tendon_forces(m: mjx.Model, d: mjx.Data) -> jax.Array:
    """(ntendon,): the sum of the springs, dampers, actuators, constraints and inertia of each.

    MJX keeps only the generalised force, J' times these. So they are its derivative by J.
    """

    def on_first_dof(jacobian: jax.Array) -> jax.Array:
        given = d.tree_replace({"_impl.ten_J": jacobian})
        moment = mjx.transmission(m, given)._impl.actuator_moment
        rows = mjx.make_constraint(m, given)._impl.efc_J
        passive = mjx.passive(m, given).qfrc_passive - mjx.tendon_bias(m, given).qfrc_bias
        return (passive + d.actuator_force @ moment + d._impl.efc_force @ rows)[0]

    return jax.grad(on_first_dof)(d._impl.ten_J)[:, 0] - m.tendon_armature * (
        d._impl.ten_J @ d.qacc
    )
