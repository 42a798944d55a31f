"""MJX's stages put together as `mj_forward`, with jaxrl's contacts, solver and sensors.

MJX keeps its intermediate results in `Data._impl`.
"""

import jax
import jax.numpy as jnp

from jaxrl.fuse import solve_symmetric
from jaxrl.physics import constraints, contacts, sensors, tree
from jaxrl.physics.contact_sensors import Scene
from jaxrl.physics.contacts import Contacts
from jaxrl.physics.kinematics import kinematics
from jaxrl.physics.layout import Layout
from jaxrl.physics.quiet import mjx


@jax.jit(static_argnames="layout")  # so that its many uses share one trace
def position_and_velocity(m: mjx.Model, d: mjx.Data, layout: Layout) -> tuple[mjx.Data, Contacts]:
    """`mj_step1`: everything that does not depend on the controls."""
    for stage in (
        kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.crb, mjx.tendon_armature,
    ):  # fmt: skip
        d = stage(m, d)
    found = contacts.collide(m, d, layout)
    d = mjx.fwd_velocity(m, mjx.transmission(m, constraints.make(m, d)))
    return sensors.position_and_velocity(m, d, found, layout), found


def forward(m: mjx.Model, d: mjx.Data, layout: Layout, *, actuation: bool = True) -> mjx.Data:
    d, found = position_and_velocity(m, d, layout)
    if not actuation:
        m = disable(m, mjx.DisableBit.ACTUATION)
        d = sensors.position_and_velocity(m, d, found, layout)
    d = d.replace(actuator_force=jnp.zeros_like(d.actuator_force))  # MJX would keep the last
    d = _acceleration(m, mjx.fwd_actuation(m, d))
    d, forces = constraints.solve(m, d, found, layout)
    return sensors.acceleration(m, Scene(d, found, forces), layout)


def _acceleration(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """`mj_fwdAcceleration`. MJX takes a whole Jacobian for each body's applied force."""
    forces, torques = jnp.split(d.xfrc_applied, 2, axis=1)
    torques += jnp.cross(d.xipos - d.subtree_com[m.body_rootid], forces)
    applied = d.qfrc_applied + tree.generalised(m, d.cdof, jnp.hstack([torques, forces]))
    total = d.qfrc_passive - d.qfrc_bias + d.qfrc_actuator + applied
    return d.replace(qfrc_smooth=total, qacc_smooth=solve_symmetric(mjx.full_m(m, d), total))


def disable(m: mjx.Model, flag: mjx.DisableBit) -> mjx.Model:
    return m.tree_replace({"opt.disableflags": m.opt.disableflags | flag})
