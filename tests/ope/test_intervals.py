import jax
import numpy as np
import pytest

from jaxrl import SampleBatch, ope
from tests.logs.samples import take
from tests.ope.tabular import GAMMA, TARGET, Table, simulate, value
from tests.ope.test_importance import by_loop, logs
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
def test_95_percent_intervals_cover_92_to_98_percent(name, rows, optimized):
    """The logs are cut to one size, so that they share a compile. That shortens one episode."""
    estimator, covered, sizes = UNBIASED[name](Table(TARGET), GAMMA, num_resamples=400), [], []
    for seed in range(600):
        batch = SampleBatch(take(simulate(rows // 2, seed), slice(rows)))
        results = estimator.estimate(batch, jax.random.key(seed))
        low, high = ends(results)
        covered.append(low <= value(TARGET) <= high)
        sizes.append(results["ess"])
    assert np.median(sizes) >= 100
    assert 0.92 <= np.mean(covered) <= 0.98


def test_against_a_loop_that_renormalises_each_resample():
    """The episodes are far longer than the steps that the bootstrap takes at a time."""
    rng = np.random.default_rng(0)
    columns = logs(rng.choice([3, 40, 300, 700, 1025, 1500], 30))
    episodes = [take(columns, columns["eps_id"] == number) for number in range(30)]

    def resample():
        chosen = [
            episodes[old] | {"eps_id": 0 * episodes[old]["t"] + new}
            for new, old in enumerate(rng.integers(0, 30, 30))
        ]
        joined = {name: np.concatenate([x[name] for x in chosen]) for name in columns}
        return by_loop(joined, 1.02, 0.999, weighted=True)["v_target"]

    expected = np.quantile([resample() for _ in range(600)], [0.1, 0.9])
    estimator = ope.WeightedImportanceSampling(Constant(1.02), 0.999, confidence=0.8)
    actual = ends(estimator.estimate(SampleBatch(columns)))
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


def test_collapsed_weights_give_an_estimate_without_bounds():
    estimator = ope.WeightedImportanceSampling(Constant(3.0), 0.999)
    results = estimator.estimate(SampleBatch(logs((2000, 1500, 2000, 10))))
    assert np.isfinite(results["v_target"])
    assert results["ess"] == pytest.approx(1)
    assert ends(results) == (-np.inf, np.inf)


@pytest.mark.parametrize("name", ["IS", "WIS"])
def test_logs_with_none_of_the_policys_actions_give_no_bounds(name):
    columns = simulate(50, horizon=1) | {"actions": np.ones(50, int)}
    results = UNBIASED[name](Table(TARGET), GAMMA, deterministic=True).estimate(
        SampleBatch(columns)
    )
    assert (results["ess"], *ends(results)) == (0, -np.inf, np.inf)
