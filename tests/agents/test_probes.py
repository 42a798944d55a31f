"""One battery for every learner."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import StepType, TimeStep, specs

import jaxrl
from jaxrl import wrappers
from tests.agents.probes import AGENTS, modes, probe, seeing, train
from tests.toys import Point, Reach, is_finite, keys


@pytest.fixture(params=AGENTS)
def agent(request):
    return AGENTS[request.param]


def test_termination_does_not_bootstrap(agent):
    state, metrics = train(probe(flat=1.0, lifetime=0.05), agent)
    assert state.value(seeing(1.0)) == pytest.approx(1, abs=0.02)
    assert (metrics["episodes"] == 32 * 16).all()
    assert (metrics["episode_return"] == 1).all()


def test_a_time_limit_bootstraps(agent):
    # Treating the limit as an end would give about 2.
    state, metrics = train(probe(flat=1.0), agent)
    assert state.value(seeing(1.0)) == pytest.approx(1 / (1 - 0.8), rel=0.03)
    assert (metrics["episode_return"] == 4).all()


def test_the_value_depends_on_the_observation(agent):
    state, _ = train(probe(signed=100.0, lifetime=0.05), agent)
    assert [state.value(seeing(sign)) for sign in (-1.0, 1.0)] == pytest.approx([-100, 100], abs=3)


def test_later_rewards_are_discounted(agent):
    state, _ = train(probe(late=1.0, lifetime=0.15, shows_clock=1.0), agent)
    assert [state.value(seeing(1.0, t)) for t in (0.0, 0.1)] == pytest.approx([0.8, 1], abs=0.02)


def test_the_policy_finds_the_best_action_and_keeps_it_when_served(agent, tmp_path):
    state, _ = train(probe(aim=1.0, lifetime=0.05), agent)
    assert modes(state) == pytest.approx([-0.5, 0.5], abs=0.06)
    jaxrl.save_policy(tmp_path, state.policy)
    served = jaxrl.RLPredictor.from_checkpoint(tmp_path, probe())
    actions = served.predict({"sign": [-1.0, 1.0], "clock": [0.0, 0.0]})["action"]
    np.testing.assert_allclose(actions.ravel(), modes(state), atol=1e-6)


@pytest.mark.slow
def test_the_units_of_an_action_change_only_its_entropy(agent):
    env = probe(aim=1.0, lifetime=0.05)
    (_, unit), (state, wide) = train(env, agent), train(wrappers.rescale_action(env, 0, 60), agent)
    assert modes(state) == pytest.approx([15, 45], abs=1.8)
    assert wide["entropy"][1] - unit["entropy"][1] == pytest.approx(np.log(30), abs=0.01)


def test_divergence_reaches_no_loss_or_normalizer(agent):
    state, metrics = train(probe(flat=1.0, lifetime=0.05, failure_rate=0.3), agent)
    assert metrics["diverged"].mean() == pytest.approx(0.3 * 32 * 16, rel=0.05)
    assert is_finite((state.policy, metrics))
    assert np.abs(state.policy.normalizer.mean).max() < 0.1
    assert state.value(seeing(1.0)) == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_the_run_up_to_a_divergence_reaches_no_normalizer(agent):
    class Unstable(Point):
        def step(self, n_sub_steps=1):
            return self.replace(x=self.x * jnp.where(self.x > 0, 1e4, 1))

        def check_divergence(self):
            return False

    env = jaxrl.Environment(Unstable(), Reach(spread=1.0), time_limit=0.8)
    state, metrics = agent.train(env, agent.init(env, jax.random.key(0)), 2)
    assert metrics["diverged"][0] > 10
    assert is_finite((state.policy, metrics["value_loss"], metrics["policy_loss"]))
    assert state.policy.normalizer.count > 100


@pytest.mark.slow
def test_seeds_and_hyperparameters_are_a_vmap(agent):
    def value(gamma, key):
        return train(probe(flat=1.0), agent.replace(gamma=gamma), key)[0].value(seeing(1.0))

    np.testing.assert_allclose(jax.vmap(value)(jnp.array([0.5, 0.75]), keys(2)), [2, 4], rtol=0.03)


def test_a_step_keeps_the_types_of_the_state(agent):
    state = agent.init(probe(), jax.random.key(0))
    after, _ = jax.eval_shape(agent.step, probe(), state)
    assert jax.tree.map(jax.typeof, after) == jax.tree.map(jax.typeof, state)


@dataclasses.dataclass(frozen=True)
class Guess:
    """No `Environment`, and no pytree. It pays for half the sign, and now and then gives NaN."""

    def action_spec(self):
        return specs.Array((), np.float32)

    def reset(self, key):
        sign, luck = jax.random.rademacher(key, (), float), jax.random.uniform(key) * 16 % 1
        return (sign, luck), TimeStep(StepType.FIRST, 0.0, 1.0, seeing(sign))

    def step(self, state, action):
        sign, luck = state
        reward = jnp.where(luck < 0.1, jnp.nan, -((action - sign / 2) ** 2))
        return state, TimeStep(StepType.LAST, reward, 0.0, seeing(sign))


@pytest.mark.slow
def test_any_object_with_reset_and_step(agent):
    if agent is AGENTS["sac"]:  # with no bounds, its critics must fit a far wider parabola
        agent = agent.replace(hidden_sizes=(32, 32), learning_rate=1e-3)
    state, metrics = train(Guess(), agent)
    assert modes(state) == pytest.approx([-0.5, 0.5], abs=0.06)
    assert metrics["diverged"].mean() == pytest.approx(0.1 * 32 * 16, rel=0.1)
    _, batch = jaxrl.unroll(Guess(), state.policy, jax.vmap(Guess().reset)(keys(64)), keys(1)[0])
    assert len(np.unique(batch["eps_id"])) == batch.count
    assert abs(batch["obs"]["sign"].mean(axis=1)).max() < 0.9  # each episode has a new start
