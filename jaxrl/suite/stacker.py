"""Stacker: a planar arm puts a box at a target, which may need other boxes under it."""

import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.arm import ArmTask, distance, pose
from jaxrl.suite.base import Entry, read_spec
from jaxrl.suite.rewards import tolerance

_BOXES = ("box0", "box1", "box2", "box3")
_LOW, _HIGH = np.array([0.1, 0, 0]), np.array([0.3, 2 * math.pi, 0.7])  # a box's x, angle and z


class Stack(ArmTask):
    drawn: ClassVar[tuple[str, ...]] = ("body_pos",)
    boxes: tuple[str, ...] = struct.field(pytree_node=False)
    hand_clearance: float = 0.1  # metres from the target, for the full reward

    def scatter(self, physics: MujocoPhysics, key: jax.Array) -> MujocoPhysics:
        level_key, across_key, box_key = jax.random.split(key, 3)
        model, count = physics.named.model, len(self.boxes)
        level = jax.random.randint(level_key, (), 0, count)
        x = jax.random.uniform(across_key, minval=-0.37, maxval=0.37)
        z = (2 * level + 1) * model.geom_size["target", 0]
        body_pos = model.body_pos.at["target", ::2].set(jnp.array([x, z]))
        places = jax.random.uniform(box_key, (count, 3), minval=_LOW, maxval=_HIGH)
        qpos = physics.named.data.qpos.at[self._joints].set(places.ravel())
        return physics.with_model(body_pos=body_pos).with_data(qpos=qpos)

    def observe_scene(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return {
            "box_pos": jnp.stack([pose(physics, box) for box in self.boxes]),
            "box_vel": physics.named.data.qvel[self._joints],
            "target_pos": pose(physics, "target")[:2],
        }

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        nearest = jnp.stack([distance(physics, box, "target") for box in self.boxes]).min()
        placed = tolerance(nearest, margin=2 * physics.named.model.geom_size["target", 0])
        hand = distance(physics, "grasp", "target")
        return placed * tolerance(hand, (self.hand_clearance, math.inf), margin=0.01)

    @property
    def _joints(self) -> list[str]:
        return [f"{box}_{axis}" for box in self.boxes for axis in "xyz"]


def _model(boxes: int) -> mujoco.MjModel:
    spec = read_spec("stacker")
    for box in _BOXES[boxes:]:
        spec.delete(spec.body(box))
    return spec.compile()


TASKS = {
    f"stack_{count}": Entry(
        functools.partial(_model, count),
        Stack(_BOXES[:count]),
        10,
        control_timestep=0.01,
    )
    for count in (2, 4)
}
