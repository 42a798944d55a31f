"""What `compare` concludes, where the reward is the action and so normally distributed."""

import numpy as np
import pytest
from scipy import stats

import jaxrl
from jaxrl import ope
from tests.ope.test_compare import bandit
from tests.toys import Constant

LOGS = jaxrl.SampleBatch(bandit(0, 4000))


def compare(logs=LOGS, **locs):
    return ope.compare(logs, {name: Constant(x) for name, x in locs.items()}, 1.0, ["wis"])


def test_the_distribution_of_the_return_and_its_tail():
    result, normal = compare(near=1.2, far=4.0), stats.norm(1.2, 0.5)
    returns = result.returns("near")
    assert returns.quantile([0.1, 0.5]) == pytest.approx(normal.ppf([0.1, 0.5]), abs=0.03)
    assert returns.cdf(1.0) == pytest.approx(normal.cdf(1.0), abs=0.02)
    _, low, high = returns.cvar(0.1)
    assert low < 1.2 - 0.5 * stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1 < high < low + 0.15
    assert result.table.set_index("policy")["cvar"].isna().to_dict() == {"near": False, "far": True}
    with pytest.raises(ValueError, match="'far' has none to trust"):
        result.returns("far")


@pytest.mark.parametrize(
    ("locs", "winner", "beat_logs", "words"),
    [
        ({"a": 1.1, "b": 0.9}, "a", ["a"], "a is the best: it beats b by 0.199"),
        ({"a": 0.9, "b": 0.8}, "a", [], "No candidate is shown to beat the logging policy."),
        ({"a": 1.1, "b": 1.1}, None, ["a", "b"], "which could be chance"),
        ({"a": 1.1, "b": 0.9, "c": 4.0}, None, ["a"], "too little of c. Of the others, a is the"),
        ({"a": 0.9}, None, [], "a is not shown to beat the logging policy"),
    ],
)
def test_the_decision(locs, winner, beat_logs, words):
    result = compare(**locs)
    assert (result.winner, result.beat_logs) == (winner, beat_logs)
    assert words in result.decision


@pytest.mark.slow
def test_equal_policies_seldom_have_a_winner(optimized):
    def logs(seed):
        columns = bandit(seed)
        return jaxrl.SampleBatch(columns | {"rewards": (columns["rewards"] - 1) ** 2})

    assert np.mean([compare(logs(x), a=0.85, b=1.15).winner is not None for x in range(150)]) <= 0.1


def by_columns(actions, rewards, logged, estimator="wis", **chances):
    rows = {"actions": actions, "rewards": 1.0 * rewards, "action_prob": logged + 0.0 * actions}
    targets = list(map(ope.LoggedTarget, chances))
    return ope.compare(jaxrl.SampleBatch(rows | chances), targets, estimators=[estimator])


def test_a_steady_reward_does_not_beat_a_rare_one_that_the_logs_happen_to_lack():
    """On 200 rows, one action pays 0.02 for sure. The other pays 1 as often, but here never."""
    actions, differs = np.arange(5000) % 2, np.arange(5000) < 200
    rewards = np.where(differs, 0.02 * (1 - actions), np.arange(5000) % 51 == 0)
    a, b = np.where(differs, 1 - actions, 0.5), np.where(differs, actions, 0.5)
    result = by_columns(actions, rewards, 0.5, a=a, b=b)
    assert (result.ranking, result.winner, result.beat_logs) == (["a", "b"], None, [])


@pytest.mark.parametrize("estimator", ["is", "wis"])
def test_a_difference_allows_for_what_only_one_policy_does_outside_the_logs(estimator):
    actions = 1 * (np.arange(5000) % 10 == 0)
    a, rewards = np.where(actions, 0.8, 0.2), np.arange(5000) // 10 % 3 == 0
    result = by_columns(actions, rewards, np.where(actions, 0.1, 0.9), estimator, a=a, b=0.95 * a)
    _, low, high = result.difference("a", "b")
    assert low < -0.05 * 2 / 3 < 0.05 / 3 < high


def test_a_policy_that_never_crashes_wins_although_it_earns_nothing():
    actions = np.arange(5000) % 2
    crashes = actions * (np.arange(5000) % 3 == 0)
    result = by_columns(actions, -crashes, 0.5, safe=1.0 - actions, bold=1.0 * actions)
    assert (result.winner, result.beat_logs) == ("safe", ["safe"])
