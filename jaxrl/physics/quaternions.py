"""Unit quaternions, with the real part first."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np


def multiply(p: jax.Array, q: jax.Array) -> jax.Array:
    vector = p[0] * q[1:] + q[0] * p[1:] + jnp.cross(p[1:], q[1:])
    return jnp.append(p[0] * q[0] - jnp.sum(p[1:] * q[1:]), vector)


def inverse(q: jax.Array) -> jax.Array:
    return jnp.append(q[0], -q[1:])


def rotate(q: jax.Array, vector: jax.Array) -> jax.Array:
    return vector + 2 * jnp.cross(q[1:], q[0] * vector + jnp.cross(q[1:], vector))


def normalise_joints(model: mujoco.MjModel, qpos: jax.Array) -> jax.Array:
    """`mj_normalizeQuat`."""
    kinds, starts = mujoco.mjtJoint, model.jnt_qposadr
    balls, frees = (starts[model.jnt_type == int(x)] for x in (kinds.mjJNT_BALL, kinds.mjJNT_FREE))
    places = np.concatenate([balls, frees + 3])[:, None] + np.arange(4)
    return qpos.at[places].set(qpos[places] / jnp.linalg.norm(qpos[places], axis=1, keepdims=True))
