"""The planar arm with a two-fingered hand that manipulator and stacker share."""

import abc
from collections import OrderedDict
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import SuiteTask, Updated
from jaxrl.suite.starts import random_pose, until_clear

_JOINTS = [
    "arm_root", "arm_shoulder", "arm_elbow", "arm_wrist", "finger", "fingertip", "thumb", "thumbtip"
]  # fmt: skip


class ArmTask(SuiteTask):
    """Unless `fully_observable`, it observes only the arm's joints and what the hand touches."""

    drawn: ClassVar[tuple[str, ...]]  # the fields of the model that `scatter` overrides
    fully_observable: bool = struct.field(pytree_node=False, default=True, kw_only=True)

    @abc.abstractmethod
    def scatter(self, physics: MujocoPhysics, key: jax.Array) -> MujocoPhysics:
        """The objects and the target in random places, given the arm's pose."""

    @abc.abstractmethod
    def observe_scene(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        """The observations of the objects and the target."""

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        def attempt(physics: MujocoPhysics, count: jax.Array) -> MujocoPhysics:
            arm_key, scene_key = jax.random.split(jax.random.fold_in(key, count))
            qpos = physics.with_data(qpos=random_pose(physics, arm_key)).named.data.qpos
            mirrored = qpos.at["finger"].set(qpos["thumb"])
            return self.scatter(physics.with_data(qpos=mirrored), scene_key)

        movable = physics.with_model(**{x: getattr(physics.model, x) for x in self.drawn})
        return self, until_clear(attempt, movable)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data = physics.named.data
        angles = data.qpos[_JOINTS]
        felt = OrderedDict(
            arm_pos=jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=1),
            arm_vel=data.qvel[_JOINTS],
            touch=jnp.log1p(physics.data.sensordata),
        )
        if not self.fully_observable:
            return felt
        return OrderedDict(felt, hand_pos=pose(physics, "hand"), **self.observe_scene(physics))


def pose(physics: MujocoPhysics, body: str) -> jax.Array:
    """A body's x and z, then the w and y of its quaternion."""
    data = physics.named.data
    return jnp.concatenate([data.xpos[body][::2], data.xquat[body][::2]])


def distance(physics: MujocoPhysics, site: str, other: str) -> jax.Array:
    sites = physics.named.data.site_xpos
    return jnp.linalg.norm(sites[site] - sites[other])
