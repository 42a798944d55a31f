import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrl
from jaxrl.distributions import Categorical
from jaxrl.ope import ImportanceSampling, WeightedImportanceSampling
from tests.toys import Constant, Point, Reach

both = pytest.mark.parametrize("estimator", [ImportanceSampling, WeightedImportanceSampling])
FIGURES = "v_target", "v_target_std", "v_behavior", "v_behavior_std", "v_delta", "v_gain", "ess"


def logs(lengths=(1, 7, 3, 12, 3, 5), seed=0):
    rng, rows = np.random.default_rng(seed), sum(lengths)
    actions = rng.normal(1, 0.5, rows)
    return {
        "obs": np.zeros(rows),
        "actions": actions[:, None],
        "rewards": rng.normal(-1, 1, rows),
        "action_logp": stats.norm.logpdf(actions, 1, 0.5),
        "eps_id": np.repeat(rng.permutation(len(lengths)), lengths),
        "t": np.concatenate([np.arange(length) for length in lengths]),
    }


def padded(columns, loc, gamma):
    """[episodes, steps] of ratios and discounted rewards, which are 1 and 0 after an end."""
    shape = columns["eps_id"].max() + 1, columns["t"].max() + 1
    ratios, rewards, places = np.ones(shape), np.zeros(shape), (columns["eps_id"], columns["t"])
    ratios[places] = stats.norm.pdf(columns["actions"][:, 0], loc, 0.5) / np.exp(
        columns["action_logp"]
    )
    rewards[places] = columns["rewards"] * gamma ** columns["t"]
    return ratios, rewards


def by_loop(columns, loc, gamma, weighted):
    """The textbook formulas in float64."""
    ratios, rewards = padded(columns, loc, gamma)
    weights = ratios.cumprod(axis=1)
    target = (weights / (weights.mean(axis=0) if weighted else 1) * rewards).sum(axis=1)
    behavior = rewards.sum(axis=1)
    return {
        "v_target": target.mean(),
        "v_target_std": target.std(),
        "v_behavior": behavior.mean(),
        "v_behavior_std": behavior.std(),
        "v_delta": target.mean() - behavior.mean(),
        "v_gain": 1 + (target.mean() - behavior.mean()) / abs(behavior.mean()),
        "ess": weights[:, -1].sum() ** 2 / (weights[:, -1] ** 2).sum(),
    }


def estimate(estimator, columns, loc=1.2, gamma=0.9):
    results = estimator(Constant(loc), gamma, num_resamples=0).estimate(jaxrl.SampleBatch(columns))
    return {name: float(value) for name, value in results.items() if name in FIGURES}


def without(columns, *names):
    return {name: column for name, column in columns.items() if name not in names}


@both
@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
def test_ragged_episodes_against_a_float64_loop(estimator, gamma):
    expected = by_loop(logs(), 1.2, gamma, estimator is WeightedImportanceSampling)
    assert estimate(estimator, logs(), gamma=gamma) == pytest.approx(expected, rel=1e-4, abs=1e-5)


@both
def test_other_forms_of_the_same_logs(estimator):
    columns = logs()
    expected, order = estimate(estimator, columns), np.random.default_rng(0).permutation(31)
    ends = np.roll(columns["t"] == 0, -1)
    for form in (
        {name: column[order] for name, column in columns.items()},
        without(columns, "eps_id", "t")
        | {"terminateds": ends & (columns["t"] < 11), "truncateds": columns["t"] == 11},
        without(columns, "eps_id"),
        without(columns, "action_logp", "t") | {"action_prob": np.exp(columns["action_logp"])},
    ):
        assert estimate(estimator, form) == pytest.approx(expected, rel=1e-4)


def test_long_episodes_neither_overflow_nor_vanish():
    columns = logs((2000, 1500, 2000))
    expected = by_loop(columns, 1.2, 0.999, weighted=True)
    assert estimate(WeightedImportanceSampling, columns, gamma=0.999) == pytest.approx(
        expected, rel=2e-3, abs=1e-3
    )
    assert np.isfinite(list(estimate(WeightedImportanceSampling, columns, loc=3.0).values())).all()


@both
def test_it_converges_when_the_policy_decides_how_long_episodes_last(estimator):
    class Stopping(jaxrl.Policy):
        chance: float

        def distribution(self, observation):
            return Categorical(jnp.log(jnp.array([1 - self.chance, self.chance])))

    lengths = np.minimum(np.random.default_rng(0).geometric(0.4, 20_000), 6)
    t = np.concatenate([np.arange(length) for length in lengths])
    ends = np.roll(t == 0, -1)
    stops = np.where(t == 5, np.random.default_rng(1).random(len(t)) < 0.4, ends)
    batch = jaxrl.SampleBatch(
        {
            "obs": t,
            "actions": stops.astype(int),
            "rewards": np.ones(len(t)),
            "dones": ends,
            "action_prob": np.where(stops, 0.4, 0.6),
        }
    )
    exact = sum((0.9 * 0.75) ** step for step in range(6))
    assert estimator(Stopping(0.25), 0.9).estimate(batch)["v_target"] == pytest.approx(
        exact, rel=0.02
    )
    assert np.isfinite(estimator(Stopping(0.0), 0.9).estimate(batch)["v_target"])


@both
def test_a_rollout_under_jit_and_vmap(estimator):
    env = jaxrl.Environment(Point(), Reach(), time_limit=0.5)
    batch = jaxrl.rollout(env, Constant(), jax.random.key(0), 4000, 10)
    run = jax.jit(jax.vmap(lambda loc, b: estimator(Constant(loc), 1.0).estimate(b), (0, None)))
    results = run(jnp.array([1.0, 1.15]), batch)
    assert results["v_target"][0] == pytest.approx(float(results["v_behavior"][0]), rel=1e-5)
    assert results["ess"][0] == pytest.approx(8000, rel=1e-4)
    exact = -sum((0.115 * t - 1) ** 2 + t * 0.05**2 for t in range(1, 6))
    assert results["v_target"][1] == pytest.approx(exact, rel=0.02)


under_jit = jax.jit(ImportanceSampling(Constant(), 0.9).estimate)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("action_logp", -np.inf, "Row 4 .* not positive"),
        ("rewards", np.nan, "Row 4 .* reward"),
        ("t", 2, "repeats the eps_id and t"),
        ("t", -2, "gap in its episode's t"),
        ("dones", True, "Row 5 .* has ended"),
        ("action_prob", 7.0, "Row 4 .* contradicts"),
        ("actions", np.nan, "Row 4 .* NaN"),
    ],
)
def test_bad_rows_raise_or_under_jit_give_nan(column, value, message):
    columns = logs()
    columns |= {"dones": np.zeros(31, bool), "action_prob": np.exp(columns["action_logp"])}
    columns[column][4] = value
    with pytest.raises(ValueError, match=message):
        estimate(ImportanceSampling, columns)
    results = under_jit(jaxrl.SampleBatch(columns))
    assert np.isnan(results["v_target"])


@pytest.mark.parametrize("name", ["action_logp", "rewards", "eps_id"])
def test_a_missing_column_is_named(name):
    with pytest.raises(ValueError, match=name):
        estimate(ImportanceSampling, without(logs(), name, "t"))


def test_training_changes_nothing():
    estimator = ImportanceSampling(Constant(), 0.9)
    assert estimator.train(jaxrl.SampleBatch(logs()), jax.random.key(0)) == (estimator, {})


def test_rllibs_default_epsilon_suits_continuous_actions():
    estimator = functools.partial(ImportanceSampling, epsilon_greedy=0.0)
    assert estimate(estimator, logs()) == estimate(ImportanceSampling, logs())
