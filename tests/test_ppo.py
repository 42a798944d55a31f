"""PPO on probe environments whose values are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import PPO
from jaxrl.agents.losses import generalized_advantages
from tests.toys import Point, Reach, is_finite, keys

AGENT = PPO(
    learning_rate=3e-3, gamma=0.8, num_envs=32, num_steps=16, num_minibatches=4, hidden_sizes=(32,)
)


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


def train(env, agent=AGENT, key=None):
    return agent.train(env, agent.init(env, jax.random.key(0) if key is None else key), 60)


def seeing(sign, clock=0.0):
    return {"sign": jnp.array(sign), "clock": jnp.array(clock)}


def test_termination_does_not_bootstrap():
    state, metrics = train(probe(flat=1.0, lifetime=0.05))
    assert state.value(seeing(1.0)) == pytest.approx(1, abs=0.02)
    assert (metrics["episodes"] == 32 * 16).all()
    assert (metrics["episode_return"] == 1).all()


def test_a_time_limit_bootstraps():
    # Treating the limit as an end would give about 2.
    state, metrics = train(probe(flat=1.0))
    assert state.value(seeing(1.0)) == pytest.approx(1 / (1 - 0.8), rel=0.03)
    assert (metrics["episode_return"] == 4).all()


def test_the_value_depends_on_the_observation():
    state, _ = train(probe(signed=100.0, lifetime=0.05))
    assert [state.value(seeing(sign)) for sign in (-1.0, 1.0)] == pytest.approx([-100, 100], abs=3)


def test_later_rewards_are_discounted():
    state, _ = train(probe(late=1.0, lifetime=0.15, shows_clock=1.0))
    assert [state.value(seeing(1.0, t)) for t in (0.0, 0.1)] == pytest.approx([0.8, 1], abs=0.02)


def test_the_policy_finds_the_best_action():
    state, _ = train(probe(aim=1.0, lifetime=0.05))
    modes = [state.policy.distribution(seeing(sign)).mode()[0] for sign in (-1.0, 1.0)]
    assert modes == pytest.approx([-0.5, 0.5], abs=0.06)


def test_divergence_reaches_no_loss_or_normalizer():
    state, metrics = train(probe(flat=1.0, lifetime=0.05, failure_rate=0.3))
    assert metrics["diverged"].mean() == pytest.approx(0.3 * 32 * 16, rel=0.05)
    assert is_finite((state.policy, metrics))
    assert np.abs(state.policy.normalizer.mean).max() < 0.1
    assert state.value(seeing(1.0)) == pytest.approx(1, abs=0.02)


def test_seeds_and_hyperparameters_are_a_vmap():
    def value(gamma, key):
        return train(probe(flat=1.0), AGENT.replace(gamma=gamma), key)[0].value(seeing(1.0))

    np.testing.assert_allclose(jax.vmap(value)(jnp.array([0.5, 0.75]), keys(2)), [2, 4], rtol=0.03)


def test_advantages_against_their_definition():
    rewards, values, next_values = np.random.default_rng(0).normal(size=(3, 6))
    discounts, continues = (
        np.array([0.9, 0, 0.9, 0.9, 0.9, 0.9]),
        np.array([1, 0, 1, 0, 1, 1], bool),
    )
    errors = rewards + discounts * next_values - values
    expected = [
        sum(0.45 ** (u - t) * errors[u] for u in range(t, t // 2 * 2 + 2)) for t in range(6)
    ]
    actual = generalized_advantages(rewards, discounts, values, next_values, continues, 0.5)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_sizes_that_do_not_divide_are_refused():
    with pytest.raises(ValueError, match=r"num_minibatches \(5\) must divide"):
        AGENT.replace(num_minibatches=5).init(probe(), jax.random.key(0))


def test_the_run_up_to_a_divergence_reaches_no_normalizer():
    class Unstable(Point):
        def step(self, n_sub_steps=1):
            return self.replace(x=self.x * jnp.where(self.x > 0, 1e4, 1))

        def check_divergence(self):
            return False

    env = jaxrl.Environment(Unstable(), Reach(spread=1.0), time_limit=0.8)
    state, metrics = AGENT.train(env, AGENT.init(env, jax.random.key(0)), 1)
    assert metrics["diverged"] > 10
    assert is_finite((state.policy, metrics["value_loss"], metrics["policy_loss"]))
    assert state.policy.normalizer.count > 100
