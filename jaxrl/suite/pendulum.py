"""Pendulum: swing a pole up with a motor too weak to lift it."""

import math
from collections import OrderedDict

import jax

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, read_spec
from jaxrl.suite.rewards import tolerance

# No upper bound: in float32 the cosine of an upright pole can round to more than 1.
_UPRIGHT = (math.cos(math.radians(8)), math.inf)


class SwingUp(SuiteTask):
    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data = physics.named.data
        return OrderedDict(orientation=data.xmat["pole", ["zz", "xz"]], velocity=data.qvel["hinge"])

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        return tolerance(physics.named.data.xmat["pole", "zz"], _UPRIGHT)


TASKS = {"swingup": Entry(lambda: read_spec("pendulum").compile(), SwingUp(), time_limit=20)}
