"""Acrobot: swing up a double pendulum that has a motor only at its elbow."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, read_spec
from jaxrl.suite.rewards import tolerance


class SwingUp(SuiteTask):
    sparse: bool = struct.field(pytree_node=False)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        sines_and_cosines = physics.named.data.xmat[1:, ["xz", "zz"]].T
        return OrderedDict(orientations=sines_and_cosines.ravel(), velocity=physics.data.qvel)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        sites, radius = physics.named.data.site_xpos, physics.named.model.site_size["target", 0]
        distance = jnp.linalg.norm(sites["target"] - sites["tip"])
        return tolerance(distance, (0, radius), margin=0 if self.sparse else 1)


TASKS = {
    name: Entry(lambda: read_spec("acrobot").compile(), SwingUp(sparse), time_limit=10)
    for name, sparse in {"swingup": False, "swingup_sparse": True}.items()
}
