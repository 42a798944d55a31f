"""Episodes that are cut off, and values over a horizon of the user's choice."""

import numpy as np
import pytest

from jaxrl import SampleBatch, ope
from tests.logs.samples import take
from tests.ope.tabular import BEHAVIOR, GAMMA, TARGET, Table, simulate, value
from tests.ope.test_tabular import LOGS, UNBIASED, estimate, every


def cut(columns):
    """Half of the episodes are truncated after one or two steps, unless they end by then."""
    rng, ids, t = np.random.default_rng(1), columns["eps_id"], columns["t"]
    limits = rng.choice([0, 1, 9, 9], ids.max() + 1)[ids]
    stops = np.roll(t == 0, -1) & (t < 4)
    return take(columns | {"terminateds": stops, "truncateds": (t == limits) & ~stops}, t <= limits)


CUT = cut(LOGS)


@every
def test_it_converges_with_half_of_the_episodes_cut_off(make):
    results = estimate(make, CUT)
    assert results["v_target"] == pytest.approx(value(TARGET), rel=0.02)
    assert results["v_behavior"] == pytest.approx(value(BEHAVIOR), rel=0.02)


def test_taking_the_cuts_for_ends_would_not():
    ended = CUT | {"terminateds": CUT["terminateds"] | CUT["truncateds"]}
    assert estimate(ope.ImportanceSampling, ended)["v_target"] < 0.85 * value(TARGET)


@pytest.mark.parametrize("name", ["IS", "trajectory WIS", "WDR"])
def test_a_shorter_horizon(name):
    for horizon in (1, 3):
        results = estimate(UNBIASED[name], CUT, horizon=horizon)
        assert results["v_target"] == pytest.approx(value(TARGET, horizon), rel=0.02)


def test_a_horizon_that_no_episode_reaches_is_bounded_and_not_trusted():
    columns = simulate(2000)
    columns["terminateds"] = np.roll(columns["t"] == 0, -1) & (columns["t"] < 4)
    estimator = ope.WeightedImportanceSampling(Table(TARGET), GAMMA, horizon=30)
    results = estimator.estimate(SampleBatch(columns))
    assert results["v_target"] < 0.95 * value(TARGET, 30) < results["v_target_high"] * 0.95
    assert ope.Reason.BEYOND_LOGS in ope.Reason(int(results["reasons"]))


@pytest.mark.parametrize("horizon", [0, 2.5])
def test_a_bad_horizon_is_named(horizon):
    with pytest.raises(ValueError, match="horizon"):
        estimate(ope.ImportanceSampling, CUT, horizon=horizon)


def test_logs_that_never_flag_an_end_hold_whole_episodes():
    flags = dict.fromkeys(["terminateds", "truncateds"], LOGS["t"] < 0)  # as a reader adds them
    results = estimate(ope.ImportanceSampling, LOGS | flags, horizon=30)
    assert results["v_target"] == pytest.approx(value(TARGET), rel=0.015)
    assert results["trusted"]
