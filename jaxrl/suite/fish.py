"""Fish: right itself in a fluid, or swim to a target."""

from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, in_frame, read_spec
from jaxrl.suite.rewards import tolerance
from jaxrl.suite.starts import random_direction

_LOW, _HIGH = np.array([-0.4, -0.4, 0.1]), np.array([0.4, 0.4, 0.3])  # of the target's position


class Upright(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        return self, _tumbled(physics, key)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data = physics.data
        return OrderedDict(
            joint_angles=data.qpos[7:], upright=_upright(physics), velocity=data.qvel
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        return tolerance(_upright(physics), (1, 1), margin=1)


class Swim(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        pose_key, target_key = jax.random.split(key)
        target = jax.random.uniform(target_key, (3,), minval=_LOW, maxval=_HIGH)
        geom_pos = physics.named.model.geom_pos.at["target"].set(target)
        return self, _tumbled(physics, pose_key).with_model(geom_pos=geom_pos)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return OrderedDict(
            joint_angles=physics.data.qpos[7:],
            upright=_upright(physics),
            target=_mouth_to_target(physics),
            velocity=physics.data.qvel,
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        radii = physics.named.model.geom_size[["mouth", "target"], 0].sum()
        near = tolerance(jnp.linalg.norm(_mouth_to_target(physics)), (0, radii), 2 * radii)
        return (7 * near + (1 + _upright(physics)) / 2) / 8


def _tumbled(physics: MujocoPhysics, key: jax.Array) -> MujocoPhysics:
    """Turned any way, with its joints a little bent."""
    root_key, joint_key = jax.random.split(key)
    bends = jax.random.uniform(joint_key, (physics.model.nq - 7,), minval=-0.2, maxval=0.2)
    pose = [physics.data.qpos[:3], random_direction(root_key, 4), bends]
    return physics.with_data(qpos=jnp.concatenate(pose))


def _upright(physics: MujocoPhysics) -> jax.Array:
    return physics.named.data.xmat["torso", "zz"]


def _mouth_to_target(physics: MujocoPhysics) -> jax.Array:
    data = physics.named.data
    return in_frame(data.geom_xpos["target"] - data.geom_xpos["mouth"], data.geom_xmat["mouth"])


def _model_without_target() -> mujoco.MjModel:
    model = read_spec("fish").compile()
    model.geom("target").rgba[3] = 0
    return model


TASKS = {
    "upright": Entry(_model_without_target, Upright(), 40, control_timestep=0.04),
    "swim": Entry(lambda: read_spec("fish").compile(), Swim(), 40, control_timestep=0.04),
}
