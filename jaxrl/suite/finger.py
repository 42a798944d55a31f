"""Finger: spin a hinged body, or turn its tip to a target."""

import functools
import math
from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import mujoco

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, read_spec
from jaxrl.suite.starts import random_pose, without_contact


class Spin(SuiteTask):
    spin_speed: float = 15.0  # radians a second, for the reward

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        return self, physics.with_data(qpos=without_contact(random_pose, physics, key))

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return _senses(physics)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        speed = -physics.named.data.sensordata["hinge_velocity"][0]
        return (speed >= self.spin_speed).astype(float)


class Turn(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        target_key, pose_key = jax.random.split(key)
        model, angle = physics.named.model, jax.random.uniform(target_key, maxval=2 * math.pi)
        reach = model.geom_size["cap1"].sum() * jnp.array([jnp.sin(angle), 0, jnp.cos(angle)])
        site_pos = model.site_pos.at["target"].set(model.body_pos["spinner"] + reach)
        qpos = without_contact(random_pose, physics, pose_key)
        return self, physics.with_model(site_pos=site_pos).with_data(qpos=qpos)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return OrderedDict(
            _senses(physics),
            target_position=_from_hinge(physics, "target"),
            dist_to_target=_distance_to_target(physics),
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        return (_distance_to_target(physics) <= 0).astype(float)


def _senses(physics: MujocoPhysics) -> dict[str, jax.Array]:
    sensors = physics.named.data.sensordata
    return OrderedDict(
        position=jnp.concatenate([sensors[["proximal", "distal"]], _from_hinge(physics, "tip")]),
        velocity=sensors[["proximal_velocity", "distal_velocity", "hinge_velocity"]],
        touch=jnp.log1p(sensors[["touchtop", "touchbottom"]]),
    )


def _from_hinge(physics: MujocoPhysics, sensor: str) -> jax.Array:
    """A sensed position in the x-z plane, from the spinner's hinge."""
    sensors = physics.named.data.sensordata
    return (sensors[sensor] - sensors["spinner"])[::2]


def _distance_to_target(physics: MujocoPhysics) -> jax.Array:
    """From the tip to the target's surface. It is negative inside."""
    offset = _from_hinge(physics, "target") - _from_hinge(physics, "tip")
    return jnp.linalg.norm(offset) - physics.named.model.site_size["target", 0]


def _spin_model() -> mujoco.MjModel:
    model = read_spec("finger").compile()
    model.joint("hinge").damping = 0.03
    model.site("target").rgba[3] = model.site("tip").rgba[3] = 0
    return model


def _turn_model(target_radius: float) -> mujoco.MjModel:
    model = read_spec("finger").compile()
    model.site("target").size[0] = target_radius
    return model


_entry = functools.partial(Entry, time_limit=20, control_timestep=0.02)

TASKS = {
    "spin": _entry(_spin_model, Spin()),
    "turn_easy": _entry(functools.partial(_turn_model, 0.07), Turn()),
    "turn_hard": _entry(functools.partial(_turn_model, 0.03), Turn()),
}
