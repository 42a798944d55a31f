"""Users' own modules, and games whose best play is known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from flax import linen, struct

import jaxrl
from tests.toys import Point, Reach

SMALL = {"num_envs": 32, "num_steps": 16, "learning_rate": 1e-2, "hidden_sizes": (16,)}


class Keyed(linen.Module):
    """Reads one array by its name, and calls a layer what jaxrl calls the head."""

    name_of: str = "sign"
    width: int = 16

    @linen.compact
    def __call__(self, observation, action=None):
        x = jnp.ravel(observation[self.name_of])
        x = x if action is None else jnp.concatenate([x, *map(jnp.ravel, jax.tree.leaves(action))])
        x = linen.relu(linen.LayerNorm()(linen.Dense(self.width, name="output")(x)))
        return linen.relu(linen.Dense(self.width)(x))


class LSTM(linen.Module):
    """Its memory is a pair, of which one half starts from weights."""

    size: int = 8

    def setup(self):
        self.cell = linen.LSTMCell(self.size)
        self.start = self.param("start", linen.initializers.normal(0.5), (self.size,))

    def initial_memory(self):
        return self.start, jnp.zeros(self.size)

    def __call__(self, memory, observation):
        return self.cell(memory, jnp.hstack(jax.tree.leaves(observation)))


class Cue(Reach):
    """Shows a sign at the first step only, and pays 1 for naming it after `delay` more."""

    sign: float = 0.0
    delay: int = struct.field(pytree_node=False, default=3)

    def initialize_episode(self, physics, key):
        return self.replace(sign=jax.random.rademacher(key, (), float)), physics

    def action_spec(self, physics):
        return specs.BoundedArray((1,), np.int32, 0, 1)

    def get_observation(self, physics):
        return {"sign": self.sign * (physics.clock == 0), "clock": physics.clock}

    def get_reward(self, physics):
        return (physics.clock > self.delay) * (2 * physics.control - 1 == self.sign)

    def before_step(self, action, physics):
        return self, physics.set_control(action.astype(float))

    def get_termination(self, physics):
        return physics.clock > self.delay, 0.0


def cue(delay=3):
    return jaxrl.Environment(Point(dt=1.0), Cue(delay=delay), time_limit=delay + 2)


class Pair(NamedTuple):
    pick: object
    dials: object


class Market(Reach):
    """One step. A higher `pick` pays more, but one of the upper two is forbidden, and costs 100."""

    banned: int = 0

    def initialize_episode(self, physics, key):
        return self.replace(banned=jax.random.randint(key, (), 2, 4)), physics

    def action_spec(self, physics):
        dials = specs.BoundedArray((2,), np.int32, 0, [1, 2])
        return {
            "push": specs.BoundedArray((2,), np.float32, 0, 4),
            "choose": Pair(specs.DiscreteArray(4), dials),
        }

    def before_step(self, action, physics):
        pick, dials = action["choose"].pick, action["choose"].dials
        is_illegal = (pick == self.banned) | (dials[0] > 1)
        pay = pick + dials.sum() - jnp.sum((action["push"] - 3) ** 2) - 100.0 * is_illegal
        return self, physics.set_control(pay[None])

    def get_observation(self, physics):
        mask = {"choose": {"pick": jnp.arange(4) != self.banned}}
        return {"clock": physics.clock, "action_mask": mask}

    def get_reward(self, physics):
        return physics.control

    def get_termination(self, physics):
        return True, 0.0


def market():
    return jaxrl.Environment(Point(), Market(), time_limit=1)


def untrained(actor, env, seed=0, gain=1.0, **options):
    """With outputs large enough for the network to matter."""
    spaces, key = (env.observation_spec(), env.action_spec()), jax.random.key(seed)
    return jaxrl.NetworkPolicy.of(actor, *spaces, key, **options).reinitialize(key, gain)


def by_hand(policy, batch):
    """A rollout's distributions, from a Python loop that starts afresh wherever `t` is 0."""
    step, found = jax.jit(type(policy).step), []
    for row in jax.tree.map(list, [dict(batch.flatten()[i : i + 1]) for i in range(batch.count)]):
        if row["t"][0] == 0:
            memory = policy.initial_memory()
        memory, distribution = step(policy, memory, {k: x[0] for k, x in row["obs"].items()})
        found.append(distribution)
    return jax.tree.map(lambda *x: jnp.stack(x), *found)
