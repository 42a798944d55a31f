"""Dog: a skeleton with 73 joints that stands, walks, trots, runs or fetches a ball."""

import functools
import math
from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, hinge_state, in_frame, read_spec
from jaxrl.suite.rewards import tolerance
from jaxrl.suite.starts import random_heading

_TIME_LIMIT = 15
_UPRIGHT = math.cos(math.radians(30))
_TRUNK = ["torso", "pelvis"]
_PADS = ["palm_L", "palm_R", "sole_L", "sole_R"]


class Stand(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        heading_key, shove_key, act_key = jax.random.split(key, 3)
        data, (low, high) = physics.data, physics.model.actuator_ctrlrange.T
        return self, physics.with_data(
            qpos=data.qpos.at[3:7].set(random_heading(heading_key)),
            qvel=data.qvel.at[np.array([0, 1, 5])].set(2 * jax.random.normal(shove_key, (3,))),
            act=jax.random.uniform(act_key, low.shape, minval=low, maxval=high),
        )

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data, (angles, velocities) = physics.named.data, hinge_state(physics)
        return OrderedDict(
            joint_angles=angles,
            joint_velocites=velocities,  # dm_control's spelling
            torso_pelvis_height=data.xpos[_TRUNK, "z"],
            z_projection=_verticals(physics).ravel(),
            torso_com_velocity=_own_velocity(physics),
            inertial_sensors=data.sensordata[["accelerometer", "velocimeter", "gyro"]],
            foot_forces=data.sensordata[["foot_L", "foot_R", "hand_L", "hand_R"]],
            touch_sensors=data.sensordata[_PADS],
            actuator_state=physics.data.act,
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        data = physics.named.data
        heights = 0.9 * physics.reset().named.data.xpos[_TRUNK, "z"]
        tall = tolerance(data.xpos[_TRUNK, "z"], (heights, math.inf), heights)
        cosines = _verticals(physics)[:, 2]
        upright = tolerance(cosines, (_UPRIGHT, math.inf), 1 + _UPRIGHT, "linear", 0)
        weight = -physics.model.opt.gravity[2] * physics.named.model.body_subtreemass["torso"]
        borne = tolerance(data.sensordata[_PADS].sum(), (weight, math.inf), weight, "linear", 0.9)
        return tall.prod() * upright.prod() * borne


class Move(Stand):
    move_speed: float  # metres a second; from this to twice this earns the full reward

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        speed, goal = _own_velocity(physics)[0], self.move_speed
        moving = tolerance(speed, (goal, 2 * goal), jnp.maximum(goal, 1), "linear", 0)
        return super().get_reward(physics) * (4 * moving + 1) / 5


class Fetch(Stand):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        """The ball is thrown from a circle on the floor, roughly towards its centre."""
        dog_key, throw_key, aim_key = jax.random.split(key, 3)
        _, physics = super().initialize_episode(physics, dog_key)
        most = np.array([2 * math.pi, 3, 5])
        bearing, apex, speed = jax.random.uniform(throw_key, (3,), maxval=most)
        outward, data = jnp.array([jnp.sin(bearing), jnp.cos(bearing)]), physics.named.data
        place = jnp.append(0.75 * physics.named.model.geom_size["floor", 0] * outward, 0.05)
        aim = 0.05 * jax.random.normal(aim_key, (2,)) - outward
        throw = jnp.append(speed * aim, jnp.sqrt(-2 * physics.model.opt.gravity[2] * apex))
        return self, physics.with_data(
            qpos=data.qpos.at["ball_root"].set(data.qpos["ball_root"].at[:3].set(place)),
            qvel=data.qvel.at["ball_root"].set(data.qvel["ball_root"].at[:3].set(throw)),
        )

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        model, data = physics.named.model, physics.named.data
        head, ball, frame = data.site_xpos["head"], data.geom_xpos["ball"], data.site_xmat["head"]
        ball_velocity = _velocity_at(physics, model.geom_bodyid["ball"], ball)
        head_velocity = _velocity_at(physics, model.site_bodyid["head"], head)
        relative = jnp.stack([ball - head, ball_velocity - head_velocity])
        return OrderedDict(
            super().get_observation(physics),
            ball_state=in_frame(relative, frame).ravel(),
            target_position=in_frame(data.geom_xpos["target"] - head, frame),
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        model, data = physics.named.model, physics.named.data
        ball, jaws = data.geom_xpos["ball"], data.site_xpos[["upper_bite", "lower_bite"]]
        to_mouth = jnp.linalg.norm(jaws - ball[None], axis=1).mean()
        bitten = tolerance(to_mouth, (0, model.site_size["upper_bite", 0]), 2, "reciprocal")
        to_target = jnp.linalg.norm(data.geom_xpos["target"] - ball)
        radius, floor = model.geom_size[["target", "floor"], 0]
        brought = tolerance(to_target, (0, radius), floor, "reciprocal")
        holding = jnp.where(to_target < 2 * radius, 1, (6 * bitten + 1) / 7)  # there, it may let go
        return super().get_reward(physics) * holding * (1 + brought) / 2


def _verticals(physics: MujocoPhysics) -> jax.Array:
    """[3, 3]: the world's z axis in the frames of the skull, torso and pelvis."""
    return physics.named.data.xmat[["skull", *_TRUNK], 6:]


def _own_velocity(physics: MujocoPhysics) -> jax.Array:
    """That of the centre of mass, along the torso's axes."""
    data = physics.named.data
    return in_frame(data.sensordata["torso_linvel"], data.xmat["torso"])


def _velocity_at(physics: MujocoPhysics, body: int, point: jax.Array) -> jax.Array:
    """The world velocity of a point that is fixed to a body."""
    twist, centre = (
        physics.data.cvel[body],
        physics.data.subtree_com[physics.model.body_rootid[body]],
    )
    return twist[3:] + jnp.cross(twist[:3], point - centre)


def _model_without_ball(speed: float) -> mujoco.MjModel:
    spec = read_spec("dog")
    spec.geom("floor").size[:2] = speed * _TIME_LIMIT
    walls = [x for x in spec.geoms if x.name.startswith("wall_")]
    cameras = [spec.camera("ball"), spec.camera("head")]
    for element in (*walls, *cameras, spec.geom("target"), spec.body("ball")):
        spec.delete(element)
    return spec.compile()


_entry = functools.partial(
    Entry,
    time_limit=_TIME_LIMIT,
    control_timestep=0.015,
    unfaithful="only C MuJoCo has the noslip solver",
)

TASKS = {
    "stand": _entry(functools.partial(_model_without_ball, 1), Stand()),
    **{
        name: _entry(functools.partial(_model_without_ball, speed), Move(speed))
        for name, speed in {"walk": 1.0, "trot": 3.0, "run": 9.0}.items()
    },
    "fetch": _entry(lambda: read_spec("dog").compile(), Fetch()),
}
