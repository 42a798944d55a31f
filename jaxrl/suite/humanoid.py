"""Humanoid: a body with 21 joints that stands, walks or runs."""

import math
from collections import OrderedDict
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, in_frame, read_spec
from jaxrl.suite.rewards import gentleness, tolerance
from jaxrl.suite.starts import random_pose, without_contact

_STAND_HEIGHT = 1.4  # of the head, in metres


class Walk(SuiteTask):
    trunk: ClassVar[str] = "torso"
    spine_axis: ClassVar[str] = "z"  # in the trunk's frame
    extremities: ClassVar[tuple[str, ...]] = ("left_hand", "left_foot", "right_hand", "right_foot")

    move_speed: float  # metres a second, for the full reward; at 0, it must keep still
    pure_state: bool = struct.field(pytree_node=False, default=False)

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        return self, physics.with_data(qpos=without_contact(random_pose, physics, key))

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        if self.pure_state:
            return OrderedDict(position=physics.data.qpos, velocity=physics.data.qvel)
        data = physics.named.data
        offsets = data.xpos[list(self.extremities)] - data.xpos[self.trunk][None]
        return OrderedDict(
            joint_angles=physics.data.qpos[7:],
            head_height=data.xpos["head", "z"],
            extremities=in_frame(offsets, data.xmat[self.trunk]).ravel(),
            torso_vertical=data.xmat[self.trunk, ["zx", "zy", "zz"]],
            com_velocity=data.sensordata[f"{self.trunk}_subtreelinvel"],
            velocity=physics.data.qvel,
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        data = physics.named.data
        tall = tolerance(data.xpos["head", "z"], (_STAND_HEIGHT, math.inf), _STAND_HEIGHT / 4)
        cosine = data.xmat[self.trunk, f"z{self.spine_axis}"]
        upright = tolerance(cosine, (0.9, math.inf), 1.9, "linear", 0)

        velocity, goal = data.sensordata[f"{self.trunk}_subtreelinvel"][:2], self.move_speed
        still = tolerance(velocity, margin=2).mean()
        moving = tolerance(jnp.linalg.norm(velocity), (goal, math.inf), goal, "linear", 0)
        pace = jnp.where(goal == 0, still, (5 * moving + 1) / 6)
        return tall * upright * gentleness(physics.data.ctrl) * pace


TASKS = {
    name: Entry(lambda: read_spec("humanoid").compile(), task, 25, control_timestep=0.025)
    for name, task in {
        "stand": Walk(0.0),
        "walk": Walk(1.0),
        "run": Walk(10.0),
        "run_pure_state": Walk(10.0, pure_state=True),
    }.items()
}
