import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jaxrl
from jaxrl.agents import exploration, fusing, soap, svg_state
from jaxrl.batch import rollouts
from tests.agents.probes import AGENTS, Probe, probe, seeing, train
from tests.toys import Point, Reach

AGENT, KEY = AGENTS["svg"], jax.random.key(0)


class InUnits(Probe):
    pay: float = 1.0
    unit: float = 1.0

    def get_observation(self, physics):
        return jax.tree.map(lambda x: self.unit * x, super().get_observation(physics))

    def get_reward(self, physics):
        return self.pay * super().get_reward(physics)


@pytest.mark.parametrize(("pay", "unit"), [(1e-6, 1e6), (1e6, 1e-6), (2**-14, 2**-14)])
def test_the_units_of_rewards_and_observations_do_not_matter(pay, unit, tmp_path):
    def learned(pay, unit):
        task = InUnits(limit=1.0, aim=1.0, flat=1.0, pay=pay, unit=unit)
        state, metrics = train(jaxrl.Environment(Point(), task, time_limit=0.4), AGENT)
        jaxrl.save_policy(tmp_path, state.policy, overwrite=True)
        seen = seeing(float(unit))
        action = jaxrl.load_policy(tmp_path).distribution(seen).mode().item()
        return action, state.value(seen) / pay, metrics["entropy"][-1]

    found, expected = learned(float(pay), float(unit)), learned(1.0, 1.0)
    assert expected[0] == pytest.approx(0.5, abs=0.06)
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_without_any_reward_it_keeps_exploring():
    state, metrics = train(probe(), AGENT)
    assert state.value(seeing(1.0)) == 0
    assert metrics["entropy"][-1] > 0.6  # the most is log(2)


def test_the_entropy_follows_its_target_which_annealing_lowers():
    for factor, target in [(1.0, -0.2), (0.0, -0.7)]:
        agent = AGENT.replace(target_entropy=-0.7, early_entropy=0.5).scale_learning_rate(factor)
        agent, env = agent.replace(learning_rate=3e-3), probe(aim=1.0, lifetime=0.05)
        _, metrics = agent.train(env, agent.train(env, train(env, agent)[0], 60)[0], 60)
        assert metrics["entropy"][-5:].mean() == pytest.approx(target, abs=0.1)


def test_new_targets_move_the_normalizer_and_no_value():
    state, _ = train(probe(signed=1.0, lifetime=0.05), AGENT)
    targets = jnp.linspace(50, 900, 64)
    moved = svg_state.rescale_values(state, targets, targets > 0)
    assert moved.value_normalizer.deviation > 50 * state.value_normalizer.deviation
    assert moved.value(seeing(1.0)) == pytest.approx(float(state.value(seeing(1.0))), abs=1e-4)


def test_the_noise_lasts_and_its_logged_probabilities_are_its_own():
    env = jaxrl.Environment(Point(), Reach(limit=1.0), time_limit=100.0)
    specs = env.observation_spec(), env.action_spec()
    policy = jaxrl.MLPPolicy.create(*specs, KEY).reinitialize(KEY, 0.0)
    policy = policy.replace(log_scale=policy.log_scale + np.log(0.3))
    start, actor = jaxrl.Carry.start(env, KEY, 400), exploration.correlated(policy, 1.0)
    carry, batch = rollouts.run(env, actor, start, KEY, 200, None)
    correlation, size = (np.asarray(x)[:, None] for x in carry.memory[1:])
    assert np.mean(size < 1) == pytest.approx(0.25, abs=0.06)
    assert np.median(1 / (1 - correlation)) == pytest.approx(30**0.5, rel=0.25)

    raw = np.arctanh(np.asarray(batch["actions"][..., 0], float))
    given = stats.norm(correlation * raw[:, :-1], 0.3 * size * np.sqrt(1 - correlation**2))
    assert stats.kstest(given.cdf(raw[:, 1:]).ravel(), "uniform").pvalue > 0.01
    expected = given.logpdf(raw[:, 1:]) - np.log(1 - np.tanh(raw[:, 1:]) ** 2)
    np.testing.assert_allclose(batch["action_logp"][:, 1:], expected, atol=2e-3)


def test_soap_solves_a_least_squares_problem_that_is_too_skewed_for_adam():
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    inputs = jnp.asarray(rng.normal(size=(32, 64, 8)) * np.logspace(-2, 0, 8) @ turn)
    truth, start = jnp.asarray(rng.normal(size=(8, 3))), jnp.zeros((8, 3))

    def loss(weights, x):
        return jnp.mean((x @ (weights - truth)) ** 2), 0.0

    def by_adam(carry, x):
        updates, state = optax.adam(0.01).update(
            jax.grad(loss, has_aux=True)(carry[0], x)[0], carry[1]
        )
        return (carry[0] + updates, state), None

    ours, theirs = (start, soap.init(start)), (start, optax.adam(0.01).init(start))
    descend = jax.jit(soap.descend, static_argnums=0)
    for _ in range(80):
        ours = descend(loss, *ours, inputs, 0.01)[:2]
        theirs = jax.lax.scan(by_adam, theirs, inputs)[0]
    assert np.abs(ours[0] - truth).max() < 0.05 < 0.5 < np.abs(theirs[0] - truth).max()


def test_kernels_give_the_gradients_that_xla_does():
    state, _ = train(probe(aim=1.0), AGENT)
    inputs = (jax.random.normal(KEY, (150, 2)), [None]), None
    noise = jax.random.normal(KEY, (150, 1))

    def loss(weights, fuse):
        changed = state.replace(
            policy=state.policy.replace(params=weights[0]), critic_params=weights[1]
        )
        return jax.vmap(fuse(changed, None).policy_terms)(inputs, noise)["policy_loss"].mean()

    weights, gradient = (
        (state.policy.params, state.critic_params),
        jax.jit(jax.grad(loss), static_argnums=1),
    )
    assert gradient.lower(weights, fusing.of_state).as_text().count("@jaxrl_perceptron") == 4
    ours, theirs = (gradient(weights, x) for x in (fusing.of_state, lambda state, _: state))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)


def test_networks_may_have_no_hidden_layers():
    agent = AGENT.replace(hidden_sizes=(), critic_sizes=())
    state, _ = train(probe(signed=1.0, lifetime=0.05), agent)
    assert state.value(seeing(-1.0)) == pytest.approx(-1, abs=0.02)
