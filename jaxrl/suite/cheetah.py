"""Cheetah: a planar runner."""

import math
from collections import OrderedDict
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import mujoco

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, read_spec
from jaxrl.suite.rewards import tolerance
from jaxrl.suite.starts import random_pose

_SETTLING_STEPS = 200


class Run(SuiteTask):
    slow_start: ClassVar[bool] = True
    run_speed: float = 10.0  # metres a second, for the full reward

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        qpos = jnp.where(physics.model.jnt_limited, random_pose(physics, key), physics.data.qpos)
        return self, physics.with_data(qpos=qpos).step(_SETTLING_STEPS).with_data(time=0)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return OrderedDict(position=physics.data.qpos[1:], velocity=physics.data.qvel)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        speed = physics.named.data.sensordata["torso_subtreelinvel"][0]
        fast = (self.run_speed, math.inf)
        return tolerance(speed, fast, self.run_speed, sigmoid="linear", value_at_margin=0)


def _model() -> mujoco.MjModel:
    # Scale the masses by hand: the compiler's `settotalmass` prints a warning and writes a log.
    spec = read_spec("cheetah")
    total_mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    model = spec.compile()
    if total_mass > 0:
        mujoco.mj_setTotalmass(model, total_mass)
        mujoco.mj_setConst(model, mujoco.MjData(model))
        model.stat.meanmass = model.body_mass[1:].mean()
        model.stat.meaninertia = model.dof_M0.mean()  # it scales the solver's tolerance
    return model


TASKS = {"run": Entry(_model, Run(), time_limit=10)}
