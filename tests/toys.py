"""Small environments and policies in plain JAX, whose right answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from flax import struct

import jaxrl
from jaxrl.distributions import Normal


class Point(jaxrl.Physics):
    """Moves at `gain` times the control."""

    x: jax.Array = 0.0
    control: jax.Array = 0.0
    clock: jax.Array = 0.0
    gain: float = 1.0
    dt: float = struct.field(pytree_node=False, default=0.1)

    def step(self, n_sub_steps=1):
        span = n_sub_steps * self.dt
        return self.replace(x=self.x + span * self.gain * self.control, clock=self.clock + span)

    def time(self):
        return self.clock

    def timestep(self):
        return self.dt

    def set_control(self, control):
        return self.replace(control=control[0])

    def reset(self):
        return self.replace(x=0.0, control=0.0, clock=0.0)

    def after_reset(self):
        return self

    def check_divergence(self):
        return jnp.abs(self.x) > 1e6


class Reach(jaxrl.Task):
    """Starts within `spread` of 0, is paid to be near `goal`, and ends beyond `wall`."""

    goal: float = 1.0
    wall: float = np.inf
    spread: float = 0.0
    final_discount: float = 0.0
    limit: float = struct.field(pytree_node=False, default=1e9)

    def initialize_episode(self, physics, key):
        return self, physics.replace(x=self.spread * jax.random.uniform(key, minval=-1))

    def before_step(self, action, physics):
        return self, physics.set_control(action)

    def action_spec(self, physics):
        return specs.BoundedArray((1,), np.float32, -self.limit, self.limit)

    def get_observation(self, physics):
        return {"x": physics.x, "clock": physics.clock}

    def get_reward(self, physics):
        return -((physics.x - self.goal) ** 2)

    def get_termination(self, physics):
        return physics.x > self.wall, self.final_discount


class Constant(jaxrl.Policy):
    loc: float = 1.0
    scale: float = 0.5

    def distribution(self, observation):
        return Normal(jnp.reshape(self.loc, (1,)), self.scale)


def run(env, actions, key=None):
    """The last state, and the time steps after a reset, stacked."""
    state, _ = env.reset(jax.random.key(0) if key is None else key)
    return jax.lax.scan(env.step, state, jnp.asarray(actions, float).reshape(-1, 1))


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def is_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def assert_trees_equal(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
