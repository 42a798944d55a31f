"""A small decision process whose values are known exactly. Its actions decide when it ends."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import jaxrl
from jaxrl.distributions import Categorical

GAMMA, HORIZON = 0.9, 5
_rng = np.random.default_rng(0)
MOVES = _rng.dirichlet(np.ones(3), (3, 2))
REWARDS = _rng.uniform(0, 2, (3, 2))
STOPS = np.array([0.05, 0.45])  # by action
BEHAVIOR = np.array([[0.5, 0.5], [0.4, 0.6], [0.6, 0.4]])
TARGET = np.array([[0.7, 0.3], [0.65, 0.35], [0.75, 0.25]])


class Table(jaxrl.Policy):
    chances: jax.Array

    def distribution(self, observation):
        return Categorical(jnp.log(jnp.asarray(self.chances)[observation["state"]]))


class QTable(struct.PyTreeNode):
    values: jax.Array  # [steps left, state, action]

    def q(self, observation, action, steps_left):
        return jnp.asarray(self.values)[steps_left, observation["state"], action]


def action_values(chances, horizon=HORIZON):
    q = np.zeros((horizon + 1, 3, 2))
    for left in range(1, horizon + 1):
        q[left] = REWARDS + GAMMA * (1 - STOPS) * (MOVES @ (chances * q[left - 1]).sum(axis=1))
    return q


def value(chances, horizon=HORIZON):
    return (chances * action_values(chances, horizon)[-1]).sum(axis=1).mean()


def simulate(episodes, seed=0, horizon=HORIZON):
    """Columns with a row a step, episode by episode."""
    rng, steps = np.random.default_rng(seed), []
    state, running = rng.integers(0, 3, episodes), np.ones(episodes, bool)
    for t in range(horizon):
        action = (rng.random(episodes) < BEHAVIOR[state, 1]).astype(int)
        row = {
            "obs": {"state": state},
            "actions": action,
            "rewards": REWARDS[state, action] + rng.normal(0, 0.3, episodes),
            "action_prob": BEHAVIOR[state, action],
            "eps_id": np.arange(episodes),
            "t": np.full(episodes, t),
        }
        steps.append((row, running))
        running = running & (rng.random(episodes) >= STOPS[action])
        state = (rng.random((episodes, 1)) > MOVES[state, action].cumsum(axis=1)).sum(axis=1)
    columns, kept = jax.tree.map(lambda *x: np.stack(x, axis=1), *steps)
    return jax.tree.map(lambda x: x[kept], columns)
