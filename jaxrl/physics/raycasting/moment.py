"""All that an image depends on."""

import jax
import jax.numpy as jnp
import mujoco
from flax import struct

from jaxrl.physics.data import Fields
from jaxrl.physics.model import Model

POSES = "xpos", "xmat", "subtree_com", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat"


class Moment(struct.PyTreeNode):
    """`fields` has the `POSES` of one state, and the overrides of its `model`."""

    fields: Fields
    model: Model = struct.field(pytree_node=False)

    @property
    def mj(self) -> mujoco.MjModel:
        return self.model.mj

    def __getitem__(self, name: str) -> jax.Array:
        return jnp.array(
            self.fields[name] if name in self.fields else self.model.default(name), float
        )
