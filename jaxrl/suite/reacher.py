"""Reacher: bring the tip of a planar arm of two links to a target."""

import functools
import math
from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import mujoco

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, read_spec
from jaxrl.suite.rewards import tolerance
from jaxrl.suite.starts import random_pose


class Reach(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        pose_key, angle_key, radius_key = jax.random.split(key, 3)
        angle = jax.random.uniform(angle_key, maxval=2 * math.pi)
        radius = jax.random.uniform(radius_key, minval=0.05, maxval=0.2)
        target = radius * jnp.array([jnp.sin(angle), jnp.cos(angle)])
        geom_pos = physics.named.model.geom_pos.at["target", :2].set(target)
        qpos = random_pose(physics, pose_key)
        return self, physics.with_model(geom_pos=geom_pos).with_data(qpos=qpos)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data = physics.data
        return OrderedDict(position=data.qpos, to_target=_to_target(physics), velocity=data.qvel)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        radii = physics.named.model.geom_size[["target", "finger"], 0].sum()
        return tolerance(jnp.linalg.norm(_to_target(physics)), (0, radii))


def _to_target(physics: MujocoPhysics) -> jax.Array:
    geoms = physics.named.data.geom_xpos
    return geoms["target", :2] - geoms["finger", :2]


def _model(target_radius: float) -> mujoco.MjModel:
    model = read_spec("reacher").compile()
    model.geom("target").size[0] = target_radius
    return model


TASKS = {
    name: Entry(functools.partial(_model, radius), Reach(), time_limit=20)
    for name, radius in {"easy": 0.05, "hard": 0.015}.items()
}
