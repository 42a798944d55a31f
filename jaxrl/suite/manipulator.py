"""Manipulator: a planar arm brings a ball or a peg to a target, which may be in a receptacle."""

import functools
import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.arm import ArmTask, distance, pose
from jaxrl.suite.base import Entry, Updated, read_spec
from jaxrl.suite.rewards import tolerance

_RECEPTACLES = {"ball": "cup", "peg": "slot"}

# A prop at the target fits its receptacle exactly, so rounding decides whether dm_control sees a
# contact and draws again. These are the measured shares of such draws that it keeps. Float32 would
# keep others, so a coin decides here, by shifting the receptacle while contacts are counted.
_SHARE_KEPT = {"ball": 0.29, "peg": 0.49}
_CLEAR, _JAMMED = np.array([0, 1e-3, -1e-5]), np.array([0, 0, 1e-2])


class Bring(ArmTask):
    drawn: ClassVar[tuple[str, ...]] = ("body_pos", "body_quat")
    prop: str = struct.field(pytree_node=False)
    insert: bool = struct.field(pytree_node=False)
    close: float = 0.01  # metres, for the full reward

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        _, start = super().initialize_episode(physics, key)
        target = start.named.model.body_pos[f"target_{self.prop}", ::2]
        unshifted = physics.named.model.body_pos.at[self.scenery, ::2].set(target[None])
        return self, start.with_model(body_pos=unshifted)

    def scatter(self, physics: MujocoPhysics, key: jax.Array) -> MujocoPhysics:
        """One time in ten the prop is in the hand, one at the target, and otherwise thrown."""
        target_key, choice_key, throw_key, coin_key = jax.random.split(key, 4)
        tilt = math.pi / 3 if self.insert else math.pi
        target = _uniform(target_key, [-0.4, 0.1, -tilt], [0.4, 0.4, tilt])  # x, z and angle
        for body in self.scenery:
            physics = _moved(physics, body, target)

        choice, data = jax.random.uniform(choice_key), physics.named.data
        throw = _uniform(throw_key, [-0.5, 0, 0, -5], [0.5, 0.7, 2 * math.pi, 5])
        place = jnp.where(choice < 0.1, _in_hand(physics), target)
        thrown, along_x = choice >= 0.2, self._joints[0]
        if self.insert:
            kept = jax.random.bernoulli(coin_key, _SHARE_KEPT[self.prop])
            shift = jnp.where((choice < 0.1) | thrown, 0, jnp.where(kept, _CLEAR, _JAMMED))
            centre = jnp.array([target[0], 0, target[1]]) + shift
            body_pos = physics.named.model.body_pos.at[_RECEPTACLES[self.prop]].set(centre)
            physics = physics.with_model(body_pos=body_pos)
        # As in dm_control, a prop that is not thrown keeps the speed of a rejected throw.
        return physics.with_data(
            qpos=data.qpos.at[self._joints].set(jnp.where(thrown, throw[:3], place)),
            qvel=data.qvel.at[along_x].set(jnp.where(thrown, throw[3], data.qvel[along_x])),
        )

    def observe_scene(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return {
            "object_pos": pose(physics, self.prop),
            "object_vel": physics.named.data.qvel[self._joints],
            "target_pos": pose(physics, f"target_{self.prop}"),
        }

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        def near(site: str, other: str) -> jax.Array:
            return tolerance(distance(physics, site, other), (0, self.close), 2 * self.close)

        if self.prop == "ball":
            return near("ball", "target_ball")
        held = (near("peg_grasp", "grasp") + near("peg_pinch", "pinch")) / 2
        brought = (near("peg", "target_peg") + near("peg_tip", "target_peg_tip")) / 2
        return jnp.maximum(brought, held / 3)

    @property
    def scenery(self) -> list[str]:
        """The bodies that stand at the target."""
        return [f"target_{self.prop}", *[_RECEPTACLES[self.prop]] * self.insert]

    @property
    def _joints(self) -> list[str]:
        return [f"{self.prop}_{axis}" for axis in "xzy"]


def _uniform(key: jax.Array, low: list[float], high: list[float]) -> jax.Array:
    return jax.random.uniform(key, (len(low),), minval=np.array(low), maxval=np.array(high))


def _moved(physics: MujocoPhysics, body: str, place: jax.Array) -> MujocoPhysics:
    model, half = physics.named.model, place[2] / 2
    return physics.with_model(
        body_pos=model.body_pos.at[body, ::2].set(place[:2]),
        body_quat=model.body_quat.at[body, ::2].set(jnp.array([jnp.cos(half), jnp.sin(half)])),
    )


def _in_hand(physics: MujocoPhysics) -> jax.Array:
    """The x, z and angle of a prop that points out from between the fingers."""
    data = physics.after_reset().named.data
    angle = math.pi - jnp.arctan2(data.site_xmat["grasp", "zx"], data.site_xmat["grasp", "xx"])
    return jnp.append(data.site_xpos["grasp"][::2], angle)


def _model(task: Bring) -> mujoco.MjModel:
    spec = read_spec("manipulator")
    for body in ("ball", "peg", "cup", "slot", "target_ball", "target_peg"):
        if body not in (task.prop, *task.scenery):
            spec.delete(spec.body(body))
    return spec.compile()


TASKS = {
    name: Entry(
        functools.partial(_model, task),
        task,
        10,
        control_timestep=0.01,
    )
    for name, task in {
        "bring_ball": Bring("ball", insert=False),
        "bring_peg": Bring("peg", insert=False),
        "insert_ball": Bring("ball", insert=True),
        "insert_peg": Bring("peg", insert=True),
    }.items()
}
