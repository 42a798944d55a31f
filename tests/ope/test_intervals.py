import jax
import numpy as np
import pytest

from jaxrl import SampleBatch, ope
from tests.logs.samples import take
from tests.ope.tabular import GAMMA, TARGET, Table, simulate, value
from tests.ope.test_importance import logs, padded
from tests.ope.test_tabular import UNBIASED
from tests.toys import Constant


def ends(results):
    return float(results["v_target_low"]), float(results["v_target_high"])


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("IS", 650),
        ("WIS", 650),
        *(
            pytest.param(name, rows, marks=pytest.mark.exhaustive)
            for name in UNBIASED
            for rows in (650, 3000)
            if rows > 650 or name not in ("IS", "WIS")
        ),
    ],
)
@pytest.mark.usefixtures("optimised")
def test_95_percent_intervals_cover_and_are_near_the_oracles_width(name, rows, optimized):
    """The logs are cut to one size, so that they share a compile. That shortens one episode."""
    estimator, found = UNBIASED[name](Table(TARGET), GAMMA, num_resamples=400), []
    for seed in range(300):
        batch = SampleBatch(take(simulate(rows // 2, seed), slice(rows)))
        results = estimator.estimate(batch, jax.random.key(seed))
        found.append([*ends(results), results["v_target"], results["ess"]])
    lows, highs, values, sizes = np.transpose(found)
    assert np.mean((lows <= value(TARGET)) & (value(TARGET) <= highs)) >= 0.92
    assert np.median(sizes) >= 100
    assert np.median(highs - lows) <= (1.5 if np.median(sizes) > 500 else 2) * 3.92 * values.std()


def test_against_a_loop_that_renormalises_each_resample():
    """The episodes are far longer than the steps that the bootstrap takes at a time."""
    rng = np.random.default_rng(0)
    columns = logs(rng.choice([3, 40, 300, 700, 1025, 1500], 30))

    def resample(counts):
        """Rubin's: each episode counts an exponential number of times."""
        weights = counts[:, None] * ratios.cumprod(axis=1)
        return np.sum(weights / weights.sum(axis=0) * rewards)

    ratios, rewards = padded(columns, 1.02, 0.999)
    expected = np.quantile([resample(x) for x in rng.exponential(size=(2000, 30))], [0.1, 0.9])
    estimator = ope.WeightedImportanceSampling(Constant(1.02), 0.999)
    results = estimator.estimate(SampleBatch(columns), resamples=True)
    actual = np.quantile(results["v_target_resamples"], [0.1, 0.9])
    assert actual == pytest.approx(expected, abs=0.08 * np.ptp(expected))


@pytest.mark.parametrize("keep_ended", [True, False])
def test_on_policy_it_is_the_interval_of_a_mean_however_the_logs_are_sorted(keep_ended):
    columns = logs(np.sort(np.random.default_rng(0).integers(1, 9, 4000)))
    columns["eps_id"] = np.cumsum(columns["t"] == 0)
    estimator = ope.WeightedImportanceSampling(Constant(1.0), 1.0, keep_ended=keep_ended)
    results = estimator.estimate(SampleBatch(columns))
    half = 1.96 * float(results["v_behavior_std"]) / 4000**0.5
    assert ends(results) == pytest.approx(
        float(results["v_behavior"]) + np.array([-half, half]), abs=0.2 * half
    )


def test_the_key_decides_the_resamples_and_one_episode_gives_no_bounds():
    estimator, batch = ope.ImportanceSampling(Constant(), 0.9), SampleBatch(logs(range(1, 20)))
    first, again, other = (
        ends(estimator.estimate(batch, k)) for k in (None, None, jax.random.key(5))
    )
    assert first == again != other
    assert ends(estimator.estimate(SampleBatch(logs((5,))))) == (-np.inf, np.inf)


def test_collapsed_weights_give_nearly_all_that_the_rewards_allow():
    estimator = ope.WeightedImportanceSampling(Constant(3.0), 0.999, reward_range=(-6, 4))
    results = estimator.estimate(SampleBatch(logs((2000, 1500, 2000, 10))))
    assert np.isfinite(results["v_target"])
    assert results["ess"] == pytest.approx(1)
    assert ends(results) == pytest.approx(
        np.sum(0.999 ** np.arange(2000)) * np.array([-6, 4]), 0.02
    )


def clicks(actions, rewards, chances):
    rows = {"actions": actions, "rewards": 1.0 * rewards, "action_prob": chances + 0.0 * actions}
    return SampleBatch(rows | {"obs": {"state": 0 * actions}, "t": 0 * actions})


def verdict(kind, chances, batch, **options):
    results = UNBIASED[kind](Table(np.array([chances])), 1.0, **options).estimate(batch)
    assert results["trusted"] == (results["reasons"] == 0)
    return *ends(results), ope.Reason(int(results["reasons"]))


@pytest.mark.parametrize("name", ["IS", "WIS"])
def test_an_action_that_the_logs_never_take_may_earn_anything(name):
    batch = clicks(np.zeros(2000, int), np.arange(2000) % 2, 1.0)
    for share in (0.1, 1):
        low, high, reasons = verdict(name, [1 - share, share], batch)
        assert (low, high) == pytest.approx([0.5 - share / 2, 0.5 + share / 2], abs=0.04)
        assert max(low, 1 - high) <= 0.5 - share / 2 + 1e-3
        assert ope.Reason.UNTRIED_ACTIONS in reasons


@pytest.mark.parametrize("name", ["IS", "WIS"])
def test_an_item_that_was_never_clicked_has_the_bound_of_clopper_and_pearson(name):
    actions = np.arange(2000) % 2
    batch = clicks(actions, (actions == 0) & (np.arange(2000) < 20), 0.5)
    low, high, reasons = verdict(name, [1e-15, 1], batch)
    assert low == pytest.approx(0, abs=1e-9)
    assert 0.8 < high / (1 - 0.025 ** (1 / 1000)) < 2
    assert reasons == ope.Reason.NO_REWARDS


def test_logs_with_one_reward_bound_nothing_until_the_range_is_given():
    batch = clicks(np.arange(2000) % 2, np.zeros(2000), 0.5)
    low, high, reasons = verdict("WIS", [0.5, 0.5], batch)
    assert (low, high, ope.Reason.SAME_REWARDS in reasons) == (-np.inf, np.inf, True)
    low, high, _ = verdict("WIS", [0.5, 0.5], batch, reward_range=(0, 1))
    assert (low, high) == pytest.approx((0, 3.69 / 2000), abs=1e-3)
    with pytest.raises(ValueError, match="Row 0 of the batch has a reward outside reward_range"):
        verdict("WIS", [0.5, 0.5], batch, reward_range=(1, 2))


def test_the_verdict_under_jit_is_the_one_in_words():
    batch = SampleBatch(simulate(300))
    estimator = ope.WeightedImportanceSampling(Table(TARGET), GAMMA)
    run = jax.jit(lambda chances: estimator.replace(policy=Table(chances)).estimate(batch))
    assert ope.explain(run(TARGET)) == ("usable", [])
    words, (reason,) = ope.explain(far := run(np.array([[0.99, 0.01]] * 3)))
    assert (words, far["trusted"].dtype, bool(far["trusted"])) == ("do not trust", bool, False)
    assert f"effective sample size is {float(far['ess']):.3g} of 300" in reason
