"""Small games whose values and best actions are known."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import StepType, TimeStep, specs
from flax import struct

import jaxrl
from jaxrl.distributions import Categorical
from jaxrl.multi_agent import JointPolicy, MultiAgentEnvironment


class Signs(MultiAgentEnvironment):
    """Each agent sees a sign of its own, and is paid for an action near its `gain` times that.

    All are also paid `bonus` times a secret, which only the global state shows.
    """

    bonus: float = 0.0
    failure_rate: float = 0.0
    length: int = 1
    gains: tuple = struct.field(pytree_node=False, default=(("z", 0.5), ("a", -0.5), ("m", 0.5)))

    def action_spec(self):
        return {agent: specs.BoundedArray((1,), np.float32, -1, 1) for agent, _ in self.gains}

    def reset(self, key):
        sign_key, luck_key = jax.random.split(key)
        secret, *signs = jax.random.rademacher(sign_key, (len(self.gains) + 1,), float)
        signs = {agent: {"sign": x} for agent, x in zip(self.agents, signs, strict=True)}
        state = {"signs": signs, "secret": secret, "t": 0, "luck": jax.random.uniform(luck_key)}
        return state, TimeStep(StepType.FIRST, None, None, signs)

    def step(self, state, actions):
        rewards = {
            agent: self.bonus * state["secret"]
            - (actions[agent][0] - gain * state["signs"][agent]["sign"]) ** 2
            for agent, gain in self.gains
        }
        rewards[self.agents[0]] += jnp.where(state["luck"] < self.failure_rate, jnp.nan, 0)
        state = state | {"t": state["t"] + 1}
        ended = state["t"] >= self.length
        kind = jnp.where(ended, StepType.LAST, StepType.MID)
        return state, TimeStep(kind, rewards, 1.0 - ended, state["signs"])

    def global_state(self, state):
        return {"secret": state["secret"]}


PAYOFFS = np.array(  # [agent, room, the first's action, the second's]
    [
        [[[0, 1], [0, 0]], [[7, 7], [7, 6]], [[0, 1], [1, 8]]],
        [[[1, 0], [0, 2]], [[3, 0], [1, 2]], [[5, 1], [0, 4]]],
    ],
    float,
)


class TwoRooms(MultiAgentEnvironment):
    """Two steps. From room 0, the agents go to room 1 if they agree, and otherwise to room 2."""

    def action_spec(self):
        return dict.fromkeys([0, 1], specs.DiscreteArray(2))

    def reset(self, key):
        room = jnp.array(0)
        return room, TimeStep(StepType.FIRST, 0.0, 1.0, {0: room, 1: room})

    def step(self, room, actions):
        rewards = dict(enumerate(jnp.asarray(PAYOFFS)[:, room, actions[0], actions[1]]))
        ended, room = room > 0, jnp.where(actions[0] == actions[1], 1, 2)
        kind = jnp.where(ended, StepType.LAST, StepType.MID)
        return room, TimeStep(kind, rewards, 1.0 - ended, {0: room, 1: room})


class Table(jaxrl.Policy):
    chances: jax.Array  # of action 1, in each room

    def distribution(self, room):
        chance = jnp.asarray(self.chances)[room]
        return Categorical(jnp.log(jnp.stack([1 - chance, chance])))


def tables(first, second):
    return JointPolicy({"p0": Table(jnp.array(first)), "p1": Table(jnp.array(second))}, MAPPING)


MAPPING = {0: "p0", 1: "p1"}


def values(first, second, gamma):
    """Each agent's in `TwoRooms`, summed over all 16 episodes."""
    total = np.zeros(2)
    for a, b, c, d in itertools.product([0, 1], repeat=4):
        room = 1 if a == b else 2
        chances = np.array([first[0], second[0], first[room], second[room]])
        chance = np.where([a, b, c, d], chances, 1 - chances).prod()
        total += chance * (PAYOFFS[:, 0, a, b] + gamma * PAYOFFS[:, room, c, d])
    return total


def config(**block):
    """For `Signs`: the agents with a positive gain share a policy."""
    base = {"policies": ["up", "down"], "policy_mapping_fn": {"z": "up", "a": "down", "m": "up"}}
    return jaxrl.MultiAgentConfig.from_dict(base | block)


class Numbered:
    """A mapping for configuration files to name, with RLlib's signature."""

    def __init__(self, prefix="p"):
        self.prefix = prefix

    def __call__(self, agent_id, episode, worker, **kwargs):
        return f"{self.prefix}{str(agent_id)[-1]}"


def numbered(agent_id, prefix="p"):
    return f"{prefix}{agent_id}"


def with_identity(observations):
    return {x: {"own": own, "id": float(i)} for i, (x, own) in enumerate(observations.items())}
