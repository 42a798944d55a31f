"""MJX's stages put together as `mj_forward`, with jaxrl's contacts, solver and sensors.

MJX keeps its intermediate results in `Data._impl`.
"""

import jax
import jax.numpy as jnp

from jaxrl.physics import constraints, contacts, sensors
from jaxrl.physics.kinematics import kinematics
from jaxrl.physics.layout import Layout
from jaxrl.physics.quiet import mjx


@jax.jit(static_argnames="layout")  # so that its many uses share one trace
def position_and_velocity(m: mjx.Model, d: mjx.Data, layout: Layout) -> mjx.Data:
    """`mj_step1`: everything that does not depend on the controls."""
    for stage in (
        kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.crb, mjx.tendon_armature,
        mjx.factor_m,
    ):  # fmt: skip
        d = stage(m, d)
    d = constraints.make(m, contacts.collide(m, d, layout))
    d = mjx.fwd_velocity(m, mjx.transmission(m, d))
    return sensors.position_and_velocity(m, d, layout)


def forward(m: mjx.Model, d: mjx.Data, layout: Layout, *, actuation: bool = True) -> mjx.Data:
    d = position_and_velocity(m, d, layout)
    if not actuation:
        m = disable(m, mjx.DisableBit.ACTUATION)
        d = sensors.position_and_velocity(m, d, layout)
    d = d.replace(actuator_force=jnp.zeros_like(d.actuator_force))  # MJX would keep the last
    d = mjx.fwd_acceleration(m, mjx.fwd_actuation(m, d))
    return sensors.acceleration(m, constraints.solve(m, d, in_float64=layout.is_stiff), layout)


def disable(m: mjx.Model, flag: mjx.DisableBit) -> mjx.Model:
    return m.tree_replace({"opt.disableflags": m.opt.disableflags | flag})
