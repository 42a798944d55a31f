"""What the suite's domains have in common."""

import dataclasses
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from dm_env import specs

from jaxrl._core.types import Tree
from jaxrl.control import Task
from jaxrl.physics import MujocoPhysics
from jaxrl.suite.starts import random_pose

INSTALL_COMMAND = 'pip install --no-deps "dm-control>=1.0.54,<2"'

Updated = tuple[Tree, MujocoPhysics]  # a task and its physics


class SuiteTask(Task):
    """A task whose action is the actuators' control signal. It starts in a random pose."""

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        return self, physics.with_data(qpos=random_pose(physics, key))

    def before_step(self, action: jax.Array, physics: MujocoPhysics) -> Updated[Self]:
        return self, physics.set_control(action)

    def action_spec(self, physics: MujocoPhysics) -> specs.BoundedArray:
        return physics.action_spec()


@dataclasses.dataclass(frozen=True)
class Entry:
    """What `load` needs for one task. Times are in seconds."""

    model: Callable[..., mujoco.MjModel]
    task: SuiteTask
    time_limit: float
    control_timestep: float | None = None
    draws_model: bool = False  # if so, `model` takes a seed
    unfaithful: str | None = None  # why `fused` and `mjx` fail the parity tests, if they do

    def build_model(self, seed: int = 0) -> mujoco.MjModel:
        return self.model(seed) if self.draws_model else self.model()


def read_spec(domain: str) -> mujoco.MjSpec:
    """A domain's MJCF file, from the installed dm-control, which is not imported."""
    package = importlib.util.find_spec("dm_control")
    for folder in (package and package.submodule_search_locations) or ():
        if (path := Path(folder, "suite", f"{domain}.xml")).is_file():
            return mujoco.MjSpec.from_file(str(path))
    raise FileNotFoundError(
        f"The Control Suite's model {domain}.xml is missing. Install it with: {INSTALL_COMMAND}"
    )


def in_frame(vectors: jax.Array, xmat: jax.Array) -> jax.Array:
    """World vectors, [..., 3], along the axes of a frame whose orientation is `xmat`, [9]."""
    return jnp.matmul(vectors, xmat.reshape(3, 3), precision="highest")


def hinge_state(physics: MujocoPhysics) -> tuple[jax.Array, jax.Array]:
    """The angle and the velocity of every hinge."""
    model, data = physics.model, physics.data
    hinges = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value)
    return data.qpos[model.jnt_qposadr[hinges]], data.qvel[model.jnt_dofadr[hinges]]
