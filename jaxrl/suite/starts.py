"""Random start states that several domains share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import MujocoPhysics

_MOST_DRAWS = 1000  # so that a model in which something always touches cannot hang


def random_pose(physics: MujocoPhysics, key: jax.Array) -> jax.Array:
    """`qpos` with limited joints uniform in their ranges, and other rotations random."""
    model, kinds = physics.model, mujoco.mjtJoint
    limited = model.jnt_limited.astype(bool)
    scalar = np.isin(model.jnt_type, [kinds.mjJNT_HINGE.value, kinds.mjJNT_SLIDE.value])
    drawn = scalar & (limited | (model.jnt_type == kinds.mjJNT_HINGE.value))
    low, high = np.where(limited[:, None], model.jnt_range, [-np.pi, np.pi])[drawn].T

    fractions = jax.random.uniform(key, (model.nq,))
    places = model.jnt_qposadr[drawn]
    qpos = physics.data.qpos.at[places].set(low + (high - low) * fractions[places])
    for start in model.jnt_qposadr[model.jnt_type == kinds.mjJNT_FREE.value] + 3:
        # Not uniform over rotations: published results rest on dm_control's positive quaternions.
        quaternion = fractions[start : start + 4]
        qpos = qpos.at[start : start + 4].set(quaternion / jnp.linalg.norm(quaternion))
    return qpos


def random_direction(key: jax.Array, size: int) -> jax.Array:
    """A unit vector, uniform over the sphere. One of size 4 is a uniform rotation."""
    vector = jax.random.normal(key, (size,))
    return vector / jnp.linalg.norm(vector)


def without_contact(
    draw: Callable[[MujocoPhysics, jax.Array], jax.Array], physics: MujocoPhysics, key: jax.Array
) -> jax.Array:
    """The first `qpos` from `draw(physics, key)` in which nothing touches."""

    def rejected(carry: Any) -> jax.Array:
        draws, _, contacts = carry
        return (contacts > 0) & (draws < _MOST_DRAWS)

    def attempt(carry: Any) -> Any:
        qpos = draw(physics, jax.random.fold_in(key, carry[0]))
        return carry[0] + 1, qpos, physics.with_data(qpos=qpos).after_reset().data.ncon

    return jax.lax.while_loop(rejected, attempt, (jnp.int32(0), physics.data.qpos, jnp.int32(1)))[1]
