"""Ball in cup: swing a tethered ball into a cup that moves in a plane."""

from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, read_spec
from jaxrl.suite.starts import without_contact

_LOW, _HIGH = np.array([-0.2, 0.2]), np.array([0.2, 0.5])  # of the ball's joints at the start


class Catch(SuiteTask):
    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        def draw(physics: MujocoPhysics, key: jax.Array) -> jax.Array:
            place = jax.random.uniform(key, (2,), minval=_LOW, maxval=_HIGH)
            return physics.named.data.qpos.at[["ball_x", "ball_z"]].set(place)

        return self, physics.with_data(qpos=without_contact(draw, physics, key))

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        return OrderedDict(position=physics.data.qpos, velocity=physics.data.qvel)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        model, data, plane = physics.named.model, physics.named.data, ["x", "z"]
        offset = data.site_xpos["target", plane] - data.xpos["ball", plane]
        room = model.site_size["target", plane] - model.geom_size["ball", 0]
        return (jnp.abs(offset) < room).all().astype(float)


TASKS = {
    "catch": Entry(lambda: read_spec("ball_in_cup").compile(), Catch(), 20, control_timestep=0.02)
}
