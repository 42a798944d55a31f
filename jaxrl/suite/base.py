"""What the suite's domains have in common."""

from __future__ import annotations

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

from jaxrl.control import Task
from jaxrl.physics import MujocoPhysics

INSTALL_COMMAND = 'pip install --no-deps "dm-control>=1.0.54,<2"'


class SuiteTask(Task):
    """A task whose action is the actuators' control signal."""

    def before_step(self, action: jax.Array, physics: MujocoPhysics) -> tuple[Self, MujocoPhysics]:
        return self, physics.set_control(action)

    def action_spec(self, physics: MujocoPhysics) -> specs.BoundedArray:
        return physics.action_spec()


@dataclasses.dataclass(frozen=True)
class Entry:
    """What `load` needs for one task. Times are in seconds."""

    model: Callable[[], mujoco.MjModel]
    task: SuiteTask
    time_limit: float
    control_timestep: float | None = None


def read_spec(domain: str) -> mujoco.MjSpec:
    """A domain's MJCF file, from the installed dm-control, which is not imported."""
    package = importlib.util.find_spec("dm_control")
    for folder in (package and package.submodule_search_locations) or ():
        if (path := Path(folder, "suite", f"{domain}.xml")).is_file():
            return mujoco.MjSpec.from_file(str(path))
    raise FileNotFoundError(
        f"The Control Suite's model {domain}.xml is missing. Install it with: {INSTALL_COMMAND}"
    )


def random_pose(physics: MujocoPhysics, key: jax.Array) -> jax.Array:
    """`qpos` with limited joints uniform in their ranges, and other rotations random."""
    model, kinds = physics.model, mujoco.mjtJoint
    limited = model.jnt_limited.astype(bool)
    scalar = np.isin(model.jnt_type, [kinds.mjJNT_HINGE.value, kinds.mjJNT_SLIDE.value])
    drawn = scalar & (limited | (model.jnt_type == kinds.mjJNT_HINGE.value))
    low, high = np.where(limited[:, None], model.jnt_range, [-np.pi, np.pi])[drawn].T

    fractions = jax.random.uniform(key, (model.nq,))
    places = model.jnt_qposadr[drawn]
    qpos = physics.data.qpos.at[places].set(low + (high - low) * fractions[places])
    for start in model.jnt_qposadr[model.jnt_type == kinds.mjJNT_FREE.value] + 3:
        # Not uniform over rotations: published results rest on dm_control's positive quaternions.
        quaternion = fractions[start : start + 4]
        qpos = qpos.at[start : start + 4].set(quaternion / jnp.linalg.norm(quaternion))
    return qpos
