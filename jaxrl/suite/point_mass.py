"""Point mass: push a ball to the centre of a plane."""

import math
from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, read_spec
from jaxrl.suite.rewards import gentleness, tolerance
from jaxrl.suite.starts import random_pose

_LEAST_ANGLE = math.acos(0.9)  # between the lines along which the two motors push


class Reach(SuiteTask):
    random_gains: bool = struct.field(pytree_node=False)

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        pose_key, gain_key = jax.random.split(key)
        if self.random_gains:
            physics = physics.with_model(wrap_prm=_two_directions(gain_key).ravel())
        return self, physics.with_data(qpos=random_pose(physics, pose_key))

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return OrderedDict(position=physics.data.qpos, velocity=physics.data.qvel)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        geoms, radius = physics.named.data.geom_xpos, physics.named.model.geom_size["target", 0]
        distance = jnp.linalg.norm(geoms["target"] - geoms["pointmass"])
        return tolerance(distance, (0, radius), radius) * gentleness(physics.data.ctrl)


def _two_directions(key: jax.Array) -> jax.Array:
    """[2, 2]: unit vectors, uniform over the pairs that are not nearly parallel."""
    first, share, side = jax.random.uniform(key, (3,))
    turn = _LEAST_ANGLE + (math.pi - 2 * _LEAST_ANGLE) * share
    angles = 2 * math.pi * first + jnp.array([0, jnp.where(side < 0.5, turn, -turn)])
    return jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)


TASKS = {
    name: Entry(lambda: read_spec("point_mass").compile(), Reach(random_gains), time_limit=20)
    for name, random_gains in {"easy": False, "hard": True}.items()
}
