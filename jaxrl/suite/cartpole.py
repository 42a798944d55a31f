"""Cartpole: balance a chain of poles on a cart, from upright or from hanging."""

import functools
import math
from collections import OrderedDict
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from jaxrl.physics import MujocoPhysics
from jaxrl.suite.base import Entry, SuiteTask, Updated, read_spec
from jaxrl.suite.rewards import gentleness, tolerance

_CENTRED = (-0.25, 0.25)
_UPRIGHT = (0.995, math.inf)  # in float32 the cosine of an upright pole can round to more than 1


class Balance(SuiteTask):
    swing_up: bool = struct.field(pytree_node=False)
    sparse: bool = struct.field(pytree_node=False)

    def initialize_episode(self, physics: MujocoPhysics, key: jax.Array) -> Updated[Self]:
        position_key, velocity_key = jax.random.split(key)
        size = physics.model.nv
        if self.swing_up:
            hanging = np.array([0, math.pi] + [0] * (size - 2))
            spread = np.array([0.01, 0.01] + [0.1] * (size - 2))
            qpos = hanging + spread * jax.random.normal(position_key, (size,))
        else:
            reach = np.array([0.1] + [0.034] * (size - 1))
            qpos = jax.random.uniform(position_key, (size,), minval=-reach, maxval=reach)
        qvel = 0.01 * jax.random.normal(velocity_key, (size,))
        return self, physics.with_data(qpos=qpos, qvel=qvel)

    def get_observation(self, physics: MujocoPhysics) -> dict[str, jax.Array]:
        data = physics.named.data
        position = jnp.concatenate([data.qpos["slider"], data.xmat[2:, ["zz", "xz"]].ravel()])
        return OrderedDict(position=position, velocity=physics.data.qvel)

    def get_reward(self, physics: MujocoPhysics) -> jax.Array:
        cart, cosines = physics.data.qpos[0], physics.named.data.xmat[2:, "zz"]
        if self.sparse:
            return tolerance(cart, _CENTRED) * tolerance(cosines, _UPRIGHT).prod()
        upright: jax.Array = (1 + cosines.mean()) / 2
        centred = tolerance(cart, margin=2)
        slow = tolerance(physics.data.qvel[1:], margin=5).min()
        return upright * (1 + centred) / 2 * gentleness(physics.data.ctrl) * (1 + slow) / 2


def _model(poles: int) -> mujoco.MjModel:
    spec = read_spec("cartpole")
    body, style = spec.body("pole_1"), spec.find_default("pole")
    for number in range(2, poles + 1):
        body = body.add_body(style, name=f"pole_{number}", pos=[0, 0, 1])
        body.add_joint(style, name=f"hinge_{number}")
        body.add_geom(style, name=f"pole_{number}")
    if poles > 1:  # make room for the longer chain
        spec.geom("floor").pos = [0, 0, 0.95 - poles]
        spec.camera("fixed").pos = [0, -1 - 2 * poles, 1]
        spec.camera("lookatcart").pos = [0, -2 * poles, 2]
    return spec.compile()


def _entry(*, swing_up: bool, sparse: bool = False, poles: int = 1) -> Entry:
    return Entry(functools.partial(_model, poles), Balance(swing_up, sparse), time_limit=10)


TASKS = {
    "balance": _entry(swing_up=False),
    "balance_sparse": _entry(swing_up=False, sparse=True),
    "swingup": _entry(swing_up=True),
    "swingup_sparse": _entry(swing_up=True, sparse=True),
    "two_poles": _entry(swing_up=True, poles=2),
    "three_poles": _entry(swing_up=True, poles=3),
}
