"""Walker: a planar biped that stands, walks or runs."""

import math
from collections import OrderedDict

import jax
import jax.numpy as jnp

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, read_spec
from jaxrl.suite.rewards import tolerance

_STAND_HEIGHT = 1.2  # of the torso, in metres


class Walk(SuiteTask):
    move_speed: float  # metres a second, for the full reward; at 0, standing is enough

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data = physics.named.data
        return OrderedDict(
            orientations=data.xmat[1:, ["xx", "xz"]].ravel(),
            height=data.xpos["torso", "z"],
            velocity=physics.data.qvel,
        )

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        data = physics.named.data
        tall = tolerance(data.xpos["torso", "z"], (_STAND_HEIGHT, math.inf), _STAND_HEIGHT / 2)
        upright = (1 + data.xmat["torso", "zz"]) / 2
        standing = (3 * tall + upright) / 4
        moving = tolerance(
            data.sensordata["torso_subtreelinvel"][0],
            bounds=(self.move_speed, math.inf),
            margin=self.move_speed / 2,
            sigmoid="linear",
            value_at_margin=0.5,
        )
        return jnp.where(self.move_speed == 0, standing, standing * (5 * moving + 1) / 6)


TASKS = {
    name: Entry(lambda: read_spec("walker").compile(), Walk(speed), 25, control_timestep=0.025)
    for name, speed in {"stand": 0.0, "walk": 1.0, "run": 8.0}.items()
}
