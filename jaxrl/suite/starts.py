"""Random start states that several domains share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.physics import MujocoPhysics

_MOST_ATTEMPTS = 1000  # so that a model in which something always touches cannot hang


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


def random_heading(key: jax.Array) -> jax.Array:
    """The quaternion of a uniform turn about the vertical."""
    half = jax.random.uniform(key, maxval=np.pi)
    return jnp.array([jnp.cos(half), 0, 0, jnp.sin(half)])


def without_contact(
    draw: Callable[[MujocoPhysics, jax.Array], jax.Array], physics: MujocoPhysics, key: jax.Array
) -> jax.Array:
    """The first `qpos` from `draw(physics, key)` in which nothing touches."""

    def attempt(_: MujocoPhysics, count: jax.Array) -> MujocoPhysics:
        return physics.with_data(qpos=draw(physics, jax.random.fold_in(key, count)))

    return until_clear(attempt, physics).data.qpos


def until_clear(
    attempt: Callable[[MujocoPhysics, jax.Array], MujocoPhysics], physics: MujocoPhysics
) -> MujocoPhysics:
    """Repeats `physics = attempt(physics, count)`, counting from 0, until nothing touches.

    A field of the model that `attempt` overrides must have been overridden before.
    """

    def rejected(carry: PyTree) -> jax.Array:
        count, _, contacts = carry
        return (contacts > 0) & (count < _MOST_ATTEMPTS)

    def again(carry: PyTree) -> PyTree:
        count, physics, _ = carry
        physics = attempt(physics, count)
        return count + 1, physics, physics.after_reset().data.ncon

    return jax.lax.while_loop(rejected, again, (jnp.int32(0), physics, jnp.int32(1)))[1]
