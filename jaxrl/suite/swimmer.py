"""Swimmer: a planar chain of links that swims its nose to a target."""

import functools
from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import mujoco

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, in_frame, read_spec
from jaxrl.suite.rewards import tolerance
from jaxrl.suite.starts import random_pose

_SENSORS = {
    "velocimeter": mujoco.mjtSensor.mjSENS_VELOCIMETER,
    "gyro": mujoco.mjtSensor.mjSENS_GYRO,
}


class Swim(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        """One target in five is close by."""
        pose_key, close_key, target_key = jax.random.split(key, 3)
        reach = jnp.where(jax.random.bernoulli(close_key, 0.2), 0.3, 2.0)
        target, model = reach * jax.random.uniform(target_key, (2,), minval=-1), physics.named.model
        physics = physics.with_model(
            geom_pos=model.geom_pos.at["target", :2].set(target),
            light_pos=model.light_pos.at["target_light", :2].set(target),
        )
        return self, physics.with_data(qpos=random_pose(physics, pose_key))

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        first = physics.named.model.sensor_adr["head_vel"]
        twists = physics.data.sensordata[first:].reshape(-1, 6)  # a row for each link
        return OrderedDict(
            joints=physics.data.qpos[3:],
            to_target=_nose_to_target(physics),
            body_velocities=twists[:, [0, 1, 5]].ravel(),
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        radius = physics.named.model.geom_size["target", 0]
        distance = jnp.linalg.norm(_nose_to_target(physics))
        return tolerance(distance, (0, radius), 5 * radius, "long_tail")


def _nose_to_target(physics: MujocoPhysics) -> jax.Array:
    data = physics.named.data
    return in_frame(data.geom_xpos["target"] - data.geom_xpos["nose"], data.xmat["head"])[:2]


def _model(links: int) -> mujoco.MjModel:
    spec = read_spec("swimmer")
    body, style, bend = spec.body("head"), spec.find_default("swimmer"), 360 / links
    for i in range(links - 1):
        body = body.add_body(style, name=f"segment_{i}", pos=[0, 0.1, 0])
        for role in ("visual", "inertial"):
            body.add_geom(spec.find_default(role), name=f"{role}_{i}")
        body.add_site(style, name=f"site_{i}")
        body.add_joint(style, name=f"joint_{i}", range=[-bend, bend])
        joint, site = mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtObj.mjOBJ_SITE
        spec.add_actuator(name=f"motor_{i}", trntype=joint, target=f"joint_{i}")
        for name, kind in _SENSORS.items():
            spec.add_sensor(name=f"{name}_{i}", type=kind, objtype=site, objname=f"site_{i}")
    for name in ("tracking1", "tracking2"):  # keep the whole chain in view
        spec.camera(name).pos *= links / 6
    return spec.compile()


TASKS = {
    f"swimmer{links}": Entry(functools.partial(_model, links), Swim(), 30, control_timestep=0.03)
    for links in (6, 15)
}
