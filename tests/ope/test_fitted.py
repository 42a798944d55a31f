"""The fitted estimators, on problems whose values are known exactly."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import ope
from jaxrl.distributions import Normal
from tests.ope.tabular import BEHAVIOR, GAMMA, TARGET, Table, action_values, simulate, value

Q = ope.FittedQ(hidden_sizes=(32,), num_updates=1000, learning_rate=3e-3)
MODEL = ope.DynamicsEnsemble(hidden_sizes=(32,), num_updates=400, num_members=3)
FAR = np.array([[0.95, 0.05]] * 3)


@functools.cache
def logs():
    """Ragged episodes, with no probabilities."""
    return jaxrl.SampleBatch(simulate(4000)).replace(action_prob=None)


@functools.cache
def fitted_q():
    return ope.DirectMethod(Table(FAR), GAMMA, Q, num_resamples=0).train(logs())


@pytest.mark.slow
def test_fitted_q_finds_the_action_values_at_every_horizon():
    estimator, metrics = fitted_q()
    assert value(FAR) - value(BEHAVIOR) > 0.4
    assert estimator.estimate(logs())["v_target"] == pytest.approx(value(FAR), abs=0.08)
    left, state, action = np.indices((5, 3, 2)).reshape(3, -1)
    learned = jax.vmap(estimator.q_model.q)({"state": state}, action, left + 1)
    np.testing.assert_allclose(learned, action_values(FAR)[1:].ravel(), atol=0.2)
    assert metrics["converged"]


def test_fitted_q_serves_only_the_policy_it_was_trained_for():
    estimator, _ = fitted_q()
    for changed in (estimator.replace(policy=Table(TARGET)), estimator.replace(gamma=0.5)):
        with pytest.raises(ValueError, match="trained for another policy or gamma"):
            changed.estimate(logs())


def test_fitted_q_serves_no_longer_episodes_than_it_was_trained_on():
    estimator, _ = fitted_q()
    six = logs()[:6].replace(eps_id=None, t=np.arange(6), terminateds=None, truncateds=None)
    with pytest.raises(ValueError, match="Row 5 of the batch is valued beyond the horizon"):
        estimator.estimate(six)


def test_training_that_is_cut_short_says_so():
    slow = Q.replace(learning_rate=2e-5)
    estimator, metrics = ope.DirectMethod(Table(FAR), GAMMA, slow, num_resamples=0).train(logs())
    assert estimator.estimate(logs())["v_target"] != pytest.approx(value(FAR), abs=0.15)
    assert not metrics["converged"]


@pytest.mark.slow
def test_one_ensemble_values_a_stack_of_policies():
    estimator, _ = ope.ModelBased(Table(TARGET), GAMMA, MODEL, num_rollouts=2048).train(logs())
    stack = np.stack([FAR, BEHAVIOR, 1 - FAR])
    results = jax.vmap(lambda x: estimator.replace(policy=Table(x)).estimate(logs()))(stack)
    truths = np.array([value(chances) for chances in stack])
    np.testing.assert_allclose(results["v_target"], truths, atol=0.08)
    assert np.all((results["v_target_low"] < truths) & (truths < results["v_target_high"]))
    assert np.all(results["v_target_high"] - results["v_target_low"] < 0.8)


@pytest.mark.slow
def test_a_model_admits_that_it_cannot_know_an_action_never_tried_in_a_state():
    """Each action is logged, and pays 0 or 1, but each in only one of the two states."""
    state = np.arange(1000) % 2
    rows = {"obs": {"state": state}, "actions": state, "rewards": np.arange(1000) // 2 % 2}
    batch = jaxrl.SampleBatch(rows | {"t": 0 * state})
    estimator, _ = ope.ModelBased(Table(np.eye(2)), GAMMA, MODEL).train(batch)
    same, other = (
        estimator.replace(policy=Table(x)).estimate(batch) for x in (np.eye(2), 1 - np.eye(2))
    )
    assert 0.3 < same["v_target_low"] < 0.5 < same["v_target_high"] < 0.7
    assert (other["v_target_low"], other["v_target_high"], other["trusted"]) == (0, 1, False)


def test_a_fitted_behavior_policy_stands_in_for_probabilities():
    behavior = ope.FittedBehavior(hidden_sizes=(16,), num_updates=400)
    untrained = ope.WeightedImportanceSampling(
        Table(TARGET), GAMMA, behavior=behavior, num_resamples=0
    )
    estimator, _ = untrained.train(logs())
    chances = [np.exp(estimator.behavior.distribution({"state": x}).log_prob(0)) for x in range(3)]
    np.testing.assert_allclose(chances, BEHAVIOR[:, 0], atol=0.03)
    assert estimator.estimate(logs())["v_target"] == pytest.approx(value(TARGET), abs=0.08)
    thin = estimator.replace(num_resamples=100, reward_range=(-2, 4)).estimate(logs()[:150])
    span = np.sum(GAMMA ** np.arange(5))  # guessed weights that cannot be trusted bound nothing
    assert [thin["v_target_low"], thin["v_target_high"]] == pytest.approx(
        [-2 * span, 4 * span], 1e-4
    )


def test_a_known_behavior_policy_replaces_the_logged_probabilities():
    make = functools.partial(ope.ImportanceSampling, Table(TARGET), GAMMA, num_resamples=0)
    batch = jaxrl.SampleBatch(simulate(50))
    wrong = batch.replace(action_prob=batch["action_prob"] / 2)
    expected = float(make().estimate(batch)["v_target"])
    assert make(behavior=Table(BEHAVIOR)).estimate(wrong)["v_target"] == pytest.approx(
        expected, 1e-5
    )
    with pytest.raises(ValueError, match="an action that `behavior` never takes"):
        make(behavior=Table(np.array([[1.0, 0.0]] * 3))).estimate(wrong)


@pytest.mark.parametrize(
    "make",
    [
        ope.DirectMethod,
        ope.ModelBased,
        functools.partial(ope.DoublyRobust, behavior=Table(BEHAVIOR)),
        functools.partial(ope.ImportanceSampling, behavior=ope.FittedBehavior()),
    ],
)
def test_an_untrained_model_raises(make):
    with pytest.raises(ValueError, match=r"is untrained.*estimator\.train"):
        make(Table(TARGET), GAMMA).estimate(logs())


def test_what_cannot_be_trained_is_named():
    policy, few = Table(TARGET), jaxrl.SampleBatch(simulate(1))
    with pytest.raises(ValueError, match="2 folds need as many episodes, and the logs have 1"):
        ope.DirectMethod(policy, GAMMA).train(few)
    with pytest.raises(ValueError, match="num_updates must be at least 1"):
        ope.DirectMethod(policy, GAMMA, ope.FittedQ(num_updates=0)).train(few)
    with pytest.raises(ValueError, match=r"obs\['state'\] spans 201"):
        ope.ModelBased(policy, GAMMA).train(
            logs().replace(obs={"state": 100 * logs()["obs"]["state"]})
        )
    with pytest.raises(ValueError, match="Row 0 of the batch has an observation or action that is"):
        ope.ModelBased(policy, GAMMA).train(few.replace(actions=few["actions"] * np.nan))
    with pytest.raises(ValueError, match="Row 0 of the batch has an action that is none of the"):
        ope.ModelBased(policy, GAMMA).train(few.replace(actions=few["actions"] + 2))


class Linear(jaxrl.Policy):
    gain: float
    offset: float = 0.0
    noise: float = 0.3

    def distribution(self, observation):
        return Normal(self.offset + self.gain * observation["x"], self.noise)


def linear_logs(episodes=600, steps=8):
    """x' = x + a + N(0, 0.2), with the reward -x^2. The time limit is logged as a termination."""
    rng, rows = np.random.default_rng(0), []
    x = rng.normal(size=(episodes, 1))
    for t in range(steps):
        action = -0.4 * x + rng.normal(0, 0.7, x.shape)
        rows.append(
            {
                "obs": {"x": x},
                "actions": action,
                "rewards": -(x[:, 0] ** 2),
                "dones": np.full(episodes, t == steps - 1),
            }
        )
        x = x + action + rng.normal(0, 0.2, x.shape)
    return jaxrl.SampleBatch(jax.tree.map(lambda *x: np.stack(x, axis=1), *rows))


def linear_value(batch, gain, noise):
    square, total = np.mean(np.square(batch["obs"]["x"][:, 0])), 0
    for t in range(batch.shape[1]):
        total -= GAMMA**t * square
        square = (1 + gain) ** 2 * square + noise**2 + 0.2**2
    return total


@pytest.mark.slow
def test_the_ensemble_learns_noisy_dynamics_and_knows_what_it_has_not_seen():
    batch = linear_logs()
    estimator, _ = ope.ModelBased(Linear(-0.8), GAMMA, MODEL, num_rollouts=1024).train(batch)
    near = estimator.estimate(batch)
    assert near["v_target"] == pytest.approx(linear_value(batch, -0.8, 0.3), rel=0.08)
    far = estimator.replace(policy=Linear(0.0, offset=6.0)).estimate(batch)
    assert near["novelty"] < 0.05 < 0.5 < far["novelty"]
    with pytest.raises(ValueError, match="whose return is not finite"):
        estimator.replace(policy=Linear(np.nan)).estimate(batch)


@pytest.mark.slow
def test_fitted_q_values_a_deterministic_policy_with_continuous_actions():
    batch, model = linear_logs(), Q.replace(num_folds=1, num_updates=6000, hidden_sizes=(32, 32))
    estimator = ope.DirectMethod(Linear(-0.8), GAMMA, model, deterministic=True, num_resamples=0)
    results = estimator.train(batch)[0].estimate(batch)
    assert results["v_target"] == pytest.approx(linear_value(batch, -0.8, 0), rel=0.12)
    assert results["v_behavior"] < 2 * results["v_target"]


def bandit(rows=64):
    """Every row has its own observation, and a reward that is pure noise."""
    rng = np.random.default_rng(0)
    obs, actions = rng.normal(size=(rows, 6)), rng.normal(size=(rows, 6))
    return jaxrl.SampleBatch(
        {
            "obs": {"x": obs},
            "actions": actions,
            "rewards": rng.normal(size=rows),
            "t": np.zeros(rows, int),
        }
    )


@pytest.mark.slow
def test_no_episode_is_valued_by_a_network_that_saw_it():
    batch = bandit()

    policy, batch = Linear(1.0, noise=1e-6), batch.replace(actions=batch["obs"]["x"])
    estimator = ope.DirectMethod(policy, GAMMA, Q.replace(num_updates=2000), num_resamples=0)
    model = estimator.train(batch)[0].q_model
    by_fold = jax.vmap(model.q_by_fold)
    values = np.asarray(by_fold(batch["obs"], batch["actions"], jnp.ones(64, int)))
    rows = np.arange(64)
    unseen, seen = values[rows, rows % 2], values[rows, 1 - rows % 2]
    assert np.std(seen - batch["rewards"]) < 0.1 < 0.8 < np.std(unseen - batch["rewards"])
    results = ope.DirectMethod(policy, GAMMA, model, num_resamples=0).estimate(batch)
    assert results["v_target_std"] == pytest.approx(unseen.std(), rel=1e-3)
    assert results["v_target"] == pytest.approx(unseen.mean(), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda x: ope.DirectMethod(x, GAMMA, Q),
        lambda x: ope.ModelBased(x, GAMMA, MODEL, num_rollouts=4096),
    ],
)
def test_training_on_one_step_logs_under_jit_and_vmap(make):
    batch, stack = jaxrl.SampleBatch(simulate(4000, horizon=1)), np.stack([FAR, 1 - FAR])

    def estimate(chances, batch):
        return make(Table(chances)).train(batch)[0].estimate(batch)["v_target"]

    compiled = jax.jit(jax.vmap(estimate, (0, None)))
    np.testing.assert_allclose(compiled(stack, batch), [value(x, 1) for x in stack], atol=0.05)
    assert np.isnan(
        compiled(stack, batch.replace(rewards=batch["rewards"].at[3].set(np.nan)))
    ).all()


@pytest.mark.slow
def test_the_ensemble_learns_a_reward_of_an_angle_that_winds_through_many_turns():
    rng = np.random.default_rng(0)
    actions = rng.normal(0, 0.1, (400, 10, 1))
    angles = rng.uniform(-60, 60, (400, 1, 1)) + actions.cumsum(axis=1) - actions
    batch = jaxrl.SampleBatch(
        {"obs": {"x": angles}, "actions": actions, "rewards": np.cos(angles[..., 0])}
    )
    _, metrics = ope.ModelBased(Linear(0.0), GAMMA, MODEL).train(batch)
    assert metrics["reward_loss"] < 0.05  # of the rewards' variance
