"""Quadruped: four legs that walk, run, climb out of a bowl, or push a ball to a target."""

import functools
import math
from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import ArrayLike

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, hinge_state, in_frame, read_spec
from jaxrl.suite.rewards import tolerance
from jaxrl.suite.starts import random_direction, random_heading, until_clear
from jaxrl.suite.terrain import random_bowl

_SENSOR, _GEOM = mujoco.mjtSensor, mujoco.mjtGeom
_RISE = 0.01  # metres between the heights that a start may have
# Upright, the toes are a whole number of rises down. Rounding must not put them in the floor.
_CLEARANCE = 1e-6


class Move(SuiteTask):
    move_speed: float  # metres a second, for the full reward

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        return self, _just_above_ground(physics, random_direction(key, 4))

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return _senses(physics)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        speed, goal = physics.named.data.sensordata["velocimeter"][0], self.move_speed
        return _upright(physics) * tolerance(speed, (goal, math.inf), goal, "linear", 0.5)


class Escape(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        terrain_key, turn_key = jax.random.split(key)
        model = physics.model
        heights = random_bowl(terrain_key, model.hfield_nrow[0], 2 * model.hfield_size[0, 0])
        physics = physics.with_model(hfield_data=heights.ravel())
        return self, _just_above_ground(physics, random_direction(turn_key, 4))

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data, ranges = physics.named.data, _readings(physics, _SENSOR.mjSENS_RANGEFINDER)
        return OrderedDict(
            _senses(physics),
            origin=in_frame(-data.xpos["torso"], data.xmat["torso"]),
            rangefinder=jnp.where(ranges < 0, 1, jnp.tanh(ranges)),  # -1 is a ray that hit nothing
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        distance = jnp.linalg.norm(physics.named.data.site_xpos["workspace"])
        edge = physics.model.hfield_size[0, 0]
        escaped = tolerance(distance, (edge, math.inf), edge, "linear", 0)
        return _upright(physics, allowed_tilt=math.radians(20)) * escaped


class Fetch(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        heading_key, place_key, throw_key = jax.random.split(key, 3)
        reach = 0.9 * physics.named.model.geom_size["floor", 0]
        torso, ball = jax.random.uniform(place_key, (2, 2), minval=-reach, maxval=reach)
        data = _just_above_ground(physics, random_heading(heading_key), torso).named.data
        drop = data.qpos["ball_root"].at[:3].set(jnp.append(ball, 2))
        throw = data.qvel["ball_root"].at[:2].set(5 * jax.random.normal(throw_key, (2,)))
        return self, physics.with_data(
            qpos=data.qpos.at["ball_root"].set(drop), qvel=data.qvel.at["ball_root"].set(throw)
        )

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data = physics.named.data
        torso, frame, twist = data.xpos["torso"], data.xmat["torso"], data.qvel["ball_root"]
        # The spin is in the ball's own frame, but dm_control turns it as if it were in the world's.
        ball = jnp.stack([data.xpos["ball"] - torso, twist[:3] - data.qvel["root"][:3], twist[3:]])
        return OrderedDict(
            _senses(physics),
            ball_state=in_frame(ball, frame).ravel(),
            target_position=in_frame(data.site_xpos["target"] - torso, frame),
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        model, data = physics.named.model, physics.named.data
        diagonal = math.sqrt(2) * model.geom_size["floor", 0]

        def ball_in(site: str, slack: float) -> jax.Array:
            distance = jnp.linalg.norm(data.site_xpos[site, :2] - data.xpos["ball", :2])
            return tolerance(distance, (0, model.site_size[site, 0] + slack), diagonal, "linear", 0)

        reached = ball_in("workspace", model.geom_size["ball", 0])
        return _upright(physics) * reached * (1 + ball_in("target", 0)) / 2


def _just_above_ground(
    physics: MujocoPhysics, orientation: jax.Array, place: ArrayLike = 0.0
) -> MujocoPhysics:
    """At the lowest multiple of `_RISE` at which nothing touches. `place` is its x and y."""
    qpos = physics.data.qpos.at[:2].set(place).at[3:7].set(orientation)
    # The search skips the heights at which a leg is sure to be in the floor.
    first = jnp.floor(_reach_of_legs(physics.with_data(qpos=qpos).after_reset()) / _RISE)

    def attempt(_: MujocoPhysics, count: jax.Array) -> MujocoPhysics:
        return physics.with_data(qpos=qpos.at[2].set((first + count) * _RISE + _CLEARANCE))

    return until_clear(attempt, physics)


def _reach_of_legs(physics: MujocoPhysics) -> jax.Array:
    """How far below the torso's origin the lowest of its capsules and spheres extends."""
    model, data = physics.model, physics.data
    attached = model.body_rootid[model.geom_bodyid] == physics.named.model.body_rootid["torso"]
    capsule = model.geom_type == _GEOM.mjGEOM_CAPSULE.value
    legs = np.flatnonzero(attached & (capsule | (model.geom_type == _GEOM.mjGEOM_SPHERE.value)))
    radii, half_lengths = model.geom_size[legs, 0], (capsule * model.geom_size[:, 1])[legs]
    bottoms = data.geom_xpos[legs, 2] - half_lengths * jnp.abs(data.geom_xmat[legs, 8]) - radii
    return data.qpos[2] - bottoms.min()


def _senses(physics: MujocoPhysics) -> dict[str, jax.Array]:
    data = physics.named.data
    return OrderedDict(
        egocentric_state=jnp.concatenate([*hinge_state(physics), physics.data.act]),
        torso_velocity=data.sensordata["velocimeter"],
        torso_upright=data.xmat["torso", "zz"],
        imu=data.sensordata[["imu_accel", "imu_gyro"]],
        force_torque=jnp.arcsinh(_readings(physics, _SENSOR.mjSENS_FORCE, _SENSOR.mjSENS_TORQUE)),
    )


def _readings(physics: MujocoPhysics, *kinds: mujoco.mjtSensor) -> jax.Array:
    kind_of_each = np.repeat(physics.model.sensor_type, physics.model.sensor_dim)
    return physics.data.sensordata[np.isin(kind_of_each, [kind.value for kind in kinds])]


def _upright(physics: MujocoPhysics, allowed_tilt: float = 0.0) -> jax.Array:
    """1 within `allowed_tilt` radians of upright, and 0 upside down."""
    cosine, least = physics.named.data.xmat["torso", "zz"], math.cos(allowed_tilt)
    return tolerance(cosine, (least, math.inf), 1 + least, "linear", 0)


def _model(floor: float, *, terrain: bool = False, ball: bool = False) -> mujoco.MjModel:
    spec = read_spec("quadruped")
    spec.geom("floor").size[:2] = floor
    unused = []
    if not terrain:
        unused += [spec.geom("terrain")]
        unused += [x for x in spec.sensors if x.type == _SENSOR.mjSENS_RANGEFINDER]
    if not ball:
        unused += [x for x in spec.geoms if x.name.startswith("wall_")]
        unused += [spec.site("target"), spec.body("ball")]
    for element in unused:
        spec.delete(element)
    return spec.compile()


_entry = functools.partial(Entry, time_limit=20, control_timestep=0.02)

TASKS = {
    "walk": _entry(functools.partial(_model, 10), Move(0.5)),
    "run": _entry(functools.partial(_model, 100), Move(5.0)),
    "escape": _entry(
        functools.partial(_model, 40, terrain=True),
        Escape(),
        unfaithful="only C MuJoCo has contacts between a terrain and cylinders or ellipsoids",
    ),
    "fetch": _entry(functools.partial(_model, 15, ball=True), Fetch()),
}
