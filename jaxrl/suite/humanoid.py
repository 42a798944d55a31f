"""Humanoid: a body with 21 joints that stands, walks or runs."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, random_pose, read_spec
from jaxrl.suite.rewards import tolerance

_STAND_HEIGHT = 1.4  # of the head, in metres
_EXTREMITIES = ["left_hand", "left_foot", "right_hand", "right_foot"]
_MOST_DRAWS = 1000  # so that a model in which something always touches cannot hang


class Walk(SuiteTask):
    move_speed: float  # metres a second, for the full reward; at 0, it must keep still
    pure_state: bool = struct.field(pytree_node=False, default=False)

    def initialize_episode(
        self, physics: MujocoPhysics, key: jax.Array
    ) -> tuple[Self, MujocoPhysics]:
        """Draws poses until one has no contact."""

        def rejected(carry: Any) -> jax.Array:
            draws, _, contacts = carry
            return (contacts > 0) & (draws < _MOST_DRAWS)

        def draw(carry: Any) -> Any:
            qpos = random_pose(physics, jax.random.fold_in(key, carry[0]))
            return carry[0] + 1, qpos, physics.with_data(qpos=qpos).after_reset().data.ncon

        _, qpos, _ = jax.lax.while_loop(
            rejected, draw, (jnp.int32(0), physics.data.qpos, jnp.int32(1))
        )
        return self, physics.with_data(qpos=qpos)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        if self.pure_state:
            return OrderedDict(position=physics.data.qpos, velocity=physics.data.qvel)
        data = physics.named.data
        offsets = data.xpos[_EXTREMITIES] - data.xpos["torso"][None]
        torso_frame = data.xmat["torso"].reshape(3, 3)
        return OrderedDict(
            joint_angles=physics.data.qpos[7:],
            head_height=data.xpos["head", "z"],
            extremities=jnp.matmul(offsets, torso_frame, precision="highest").ravel(),
            torso_vertical=torso_frame[2],
            com_velocity=data.sensordata["torso_subtreelinvel"],
            velocity=physics.data.qvel,
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        data = physics.named.data
        tall = tolerance(data.xpos["head", "z"], (_STAND_HEIGHT, math.inf), _STAND_HEIGHT / 4)
        upright = tolerance(data.xmat["torso", "zz"], (0.9, math.inf), 1.9, "linear", 0)
        gentle = tolerance(physics.data.ctrl, margin=1, sigmoid="quadratic", value_at_margin=0)

        velocity, goal = data.sensordata["torso_subtreelinvel"][:2], self.move_speed
        still = tolerance(velocity, margin=2).mean()
        moving = tolerance(jnp.linalg.norm(velocity), (goal, math.inf), goal, "linear", 0)
        pace = jnp.where(goal == 0, still, (5 * moving + 1) / 6)
        return tall * upright * (4 + gentle.mean()) / 5 * pace


TASKS = {
    name: Entry(lambda: read_spec("humanoid").compile(), task, 25, control_timestep=0.025)
    for name, task in {
        "stand": Walk(0.0),
        "walk": Walk(1.0),
        "run": Walk(10.0),
        "run_pure_state": Walk(10.0, pure_state=True),
    }.items()
}
