"""From `qpos` to the bodies' poses, and from `qvel` to the rate of `qpos`."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics import quaternions
from jaxrl.physics.quiet import mjx


def kinematics(m: mjx.Model, d: mjx.Data) -> mjx.Data:
    """`mj_kinematics`. MJX moves a mocap body, and leaves its children behind."""
    if len(bodies := np.flatnonzero(m.body_mocapid >= 0)):
        quat = d.mocap_quat / jnp.linalg.norm(d.mocap_quat, axis=1, keepdims=True)
        m = m.replace(
            body_pos=m.body_pos.at[bodies].set(d.mocap_pos),
            body_quat=m.body_quat.at[bodies].set(quat),
        )
    return mjx.kinematics(m, d)


def rate_of_qpos(m: mjx.Model, d: mjx.Data) -> jax.Array:
    parts = []
    for kind, place, dof in zip(m.jnt_type, m.jnt_qposadr, m.jnt_dofadr, strict=True):
        linear = {mjx.JointType.FREE: 3, mjx.JointType.BALL: 0}.get(kind, 1)
        parts.append(d.qvel[dof : dof + linear])
        if linear != 1:
            spin = jnp.append(0, d.qvel[dof + linear :][:3])
            parts.append(quaternions.multiply(d.qpos[place + linear :][:4], spin / 2))
    return jnp.concatenate(parts)
