"""Hopper: a planar leg that stands or hops."""

import math
from collections import OrderedDict

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, read_spec
from jaxrl.suite.rewards import gentleness, tolerance

_STANDING = (0.6, 2.0)  # the torso's height above the foot, in metres


class Hop(SuiteTask):
    hopping: bool = struct.field(pytree_node=False)
    hop_speed: float = 2.0  # metres a second, for the full reward

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return OrderedDict(
            position=physics.data.qpos[1:],
            velocity=physics.data.qvel,
            touch=jnp.log1p(physics.named.data.sensordata[["touch_toe", "touch_heel"]]),
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        data = physics.named.data
        standing = tolerance(data.xipos["torso", "z"] - data.xipos["foot", "z"], _STANDING)
        if not self.hopping:
            return standing * gentleness(physics.data.ctrl)
        speed, goal = data.sensordata["torso_subtreelinvel"][0], self.hop_speed
        return standing * tolerance(speed, (goal, math.inf), goal / 2, "linear", 0.5)


TASKS = {
    name: Entry(lambda: read_spec("hopper").compile(), Hop(hopping), 20, control_timestep=0.02)
    for name, hopping in {"stand": False, "hop": True}.items()
}
