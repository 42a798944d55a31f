"""LQR: bring a chain of masses on springs to rest, at a quadratic cost."""

import functools
import math
from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, read_spec
from jaxrl.suite.starts import random_direction

_AT_REST = 1e-6  # the norm of the state, below which an episode ends


class Regulate(SuiteTask):
    control_cost: float = 0.1

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        return self, physics.with_data(qpos=math.sqrt(2) * random_direction(key, physics.model.nq))

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return OrderedDict(position=physics.data.qpos, velocity=physics.data.qvel)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        data = physics.data
        return 1 - (jnp.sum(data.qpos**2) + self.control_cost * jnp.sum(data.ctrl**2)) / 2

    def get_termination(self, physics: MujocoPhysics) -> tuple[jax.Array, float]:
        state = jnp.concatenate([physics.data.qpos, physics.data.qvel])
        return jnp.linalg.norm(state) < _AT_REST, 0.0


def _model(masses: int, motors: int, seed: int) -> mujoco.MjModel:
    """The chain that dm_control draws from this seed, whose every other number goes unused."""
    stiffnesses = np.random.RandomState(seed).uniform(15, 25, 2 * masses)[::2]
    spec = read_spec("lqr")
    body = spec.worldbody
    for i, stiffness in enumerate(stiffnesses):
        body = body.add_body(name=f"body_{i}", pos=[0.25, 0, 0 if i else 0.1])
        body.add_joint(name=f"joint_{i}").stiffness[0] = stiffness
        body.add_geom(name=f"geom_{i}")
        body.add_site(name=f"site_{i}")
    for i in range(motors):
        joint = mujoco.mjtTrn.mjTRN_JOINT
        spec.add_actuator(name=f"motor_{i}", trntype=joint, target=f"joint_{i}")
    for i in range(masses - 1):  # only to be seen
        tendon = spec.add_tendon(name=f"tendon_{i}")
        tendon.wrap_site(f"site_{i}")
        tendon.wrap_site(f"site_{i + 1}")
    return spec.compile()


TASKS = {
    f"lqr_{masses}_{motors}": Entry(
        functools.partial(_model, masses, motors), Regulate(), math.inf, draws_model=True
    )
    for masses, motors in [(2, 1), (6, 2)]
}
