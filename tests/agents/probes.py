"""Environments whose values and best actions are known, and small agents to train on them."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.agents import PPO, SAC, SVG
from tests.toys import Point, Reach

SIZES = {
    "learning_rate": 3e-3,
    "gamma": 0.8,
    "num_envs": 32,
    "num_steps": 16,
    "hidden_sizes": (32,),
}
AGENTS = {
    "ppo": PPO(num_minibatches=4, **SIZES),
    "sac": SAC(num_updates=64, batch_size=64, buffer_size=2048, warmup_steps=1024, **SIZES).replace(
        target_rate=0.05
    ),
    "svg": SVG(batch_size=64, buffer_size=2048, warmup_steps=1024, critic_sizes=(32, 32), **SIZES),
}


class Probe(Reach):
    """Shows a random sign. The fields choose what is paid and when the episode ends."""

    sign: float = 0.0
    flat: float = 0.0  # paid at every step
    signed: float = 0.0  # paid times the sign
    aim: float = 0.0  # paid for an action near half the sign
    late: float = 0.0  # paid at the second step
    lifetime: float = np.inf
    shows_clock: float = 0.0
    failure_rate: float = 0.0
    luck: float = 1.0

    def initialize_episode(self, physics, key):
        sign_key, luck_key = jax.random.split(key)
        sign = jax.random.rademacher(sign_key, (), float)
        return self.replace(sign=sign, luck=jax.random.uniform(luck_key)), physics

    def get_observation(self, physics):
        is_doomed = self.luck < self.failure_rate
        return {"sign": self.sign + 1e3 * is_doomed, "clock": self.shows_clock * physics.clock}

    def get_reward(self, physics):
        miss = (physics.control - self.sign / 2) ** 2
        reward = self.flat + self.signed * self.sign - self.aim * miss
        reward += self.late * (physics.clock > 0.15)
        return jnp.where(self.luck < self.failure_rate, jnp.nan, reward)

    def get_termination(self, physics):
        return physics.clock > self.lifetime, 0.0


def probe(**fields):
    return jaxrl.Environment(Point(), Probe(limit=1.0, **fields), time_limit=0.4)


def train(env, agent, key=None):
    return agent.train(env, agent.init(env, jax.random.key(0) if key is None else key), 60)


def seeing(sign, clock=0.0):
    return {"sign": jnp.array(sign), "clock": jnp.array(clock)}


def modes(state):
    return np.ravel([state.policy.distribution(seeing(sign)).mode() for sign in (-1.0, 1.0)])
