"""`compare` on a tabular problem with known values, and estimators and models of a user's own."""

import functools
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from scipy import stats

import jaxrl
from jaxrl import ope, wrappers
from jaxrl.multi_agent import JointPolicy
from tests.ope.tabular import BEHAVIOR, GAMMA, TARGET, Table, simulate, value
from tests.toys import Constant, Point, Reach

LOGS = jaxrl.SampleBatch(simulate(2000))
POLICIES = {"old": Table(BEHAVIOR), "new": Table(TARGET), "worse": Table(1 - TARGET)}
TRUTHS = {name: value(x.chances) for name, x in POLICIES.items()}


def compare(policies=POLICIES, estimators=("wis",), logs=LOGS, **options):
    return ope.compare(logs, policies, GAMMA, estimators, **options)


def test_the_table_the_ranking_and_the_winner(capfd):
    calls = []
    result = compare(truth=TRUTHS, progress=lambda *x: calls.append(x))
    assert (result.ranking, result.winner) == (["new", "old", "worse"], "new")
    table = result.table.set_index("policy")
    assert table["truth"].to_dict() == pytest.approx(TRUTHS)
    assert table.eval("abs(v_target - truth) < v_target_high - v_target_low < 0.25").all()
    assert (
        table[["estimator", "verdict", "reasons"]].to_numpy().tolist()
        == [["wis", "usable", []]] * 3
    )
    assert json.loads(json.dumps(result.summary, allow_nan=False)) == result.summary
    assert (calls[0], calls[-1]) == (("Estimating", 0, 3), ("Done", 3, 3))
    assert capfd.readouterr() == ("", "")

    estimate, low, high = result.difference("new", "old")
    assert estimate == pytest.approx(table["v_target"]["new"] - table["v_target"]["old"])
    assert 0 < low < TRUTHS["new"] - TRUTHS["old"] < high
    assert result.difference("old", "new") == pytest.approx((-estimate, -high, -low), abs=1e-5)
    assert result.difference("new", "logs") == pytest.approx((estimate, low, high), abs=3e-3)
    assert result.difference("old", "logs") == pytest.approx((0, 0, 0), abs=1e-4)
    with pytest.raises(ValueError, match=r"no policy 'neww'\. Did you mean 'new'"):
        result.difference("neww", "old")
    with pytest.raises(ValueError, match="no estimator 'is'"):
        result.difference("new", "old", "is")


def test_no_winner_if_too_close_or_not_to_be_trusted():
    assert compare({"a": Table(TARGET), "b": Table(TARGET)}).winner is None
    never = Table(np.array([[0.001, 0.999]] * 3))
    wrong = compare(
        {"new": Table(TARGET), "never": never},
        logs=LOGS.replace(action_prob=LOGS["action_prob"] * 0.9),
    )
    assert (wrong.ranking[0], wrong.winner) == ("new", None)
    assert wrong.difference("new", "never")[1] < 0
    assert "should average 1" in wrong.table["reasons"][0][0]


def bandit(seed, rows=500):
    """The reward is the action, which the logs draw from N(1, 0.5). So a value is a mean."""
    actions = np.random.default_rng(seed).normal(1, 0.5, rows)
    columns = {"obs": np.zeros(rows), "actions": actions[:, None], "t": np.zeros(rows, int)}
    return columns | {"rewards": actions, "action_logp": stats.norm.logpdf(actions, 1, 0.5)}


@pytest.mark.slow
def test_paired_intervals_cover_and_are_nearly_as_narrow_as_the_closed_form(optimized):
    policies, found = {"a": Constant(1.1), "b": Constant(1.05)}, []
    for seed in range(300):
        result = compare(policies, ["is"], jaxrl.SampleBatch(bandit(seed)), seed=seed)
        found.append([result.difference("a", x)[1:] for x in ("b", "logs")])
    lows, highs = np.moveaxis(found, -1, 0)
    truths = np.array([0.05, 0.1])
    coverage = np.mean((lows < truths) & (truths < highs), axis=0)
    assert np.all(coverage >= 0.92)

    def moment(x, y):  # of the weighted rewards of two policies with these means
        return np.exp((x - 1) * (y - 1) / 0.25) * ((x + y - 1) ** 2 + 0.25)

    squares = np.array([moment(1.1, 1.1) - 2 * moment(1.1, x) + moment(x, x) for x in (1.05, 1)])
    widths = 2 * 1.96 * np.sqrt((squares - truths**2) / 500)
    assert np.all(np.median(highs - lows, axis=0) < 1.5 * widths)


def test_a_rollout_with_nothing_to_mark_its_episodes():
    flat = bandit(0) | {"t": None}
    shaped = {k: x.reshape(250, 2, *x.shape[1:]) for k, x in flat.items() if x is not None}
    result = compare({"a": Constant(1.0)}, ["is"], jaxrl.SampleBatch(shaped))
    assert (result.summary["episodes"], result.summary["horizon"]) == (250, 2)
    assert result.table["v_target"][0] == pytest.approx(
        np.mean(shaped["rewards"] @ [1, GAMMA]), 1e-4
    )


def test_the_mode_of_a_discrete_policy_has_weights():
    row = compare({"new": Table(TARGET)}, deterministic=True).table.iloc[0]
    assert row["v_target_low"] < value(np.eye(2)[[0, 0, 0]]) < row["v_target_high"]


def test_a_joint_policy_of_ones_own():
    parts = {
        x: jaxrl.SampleBatch(bandit(i) | {"eps_id": np.arange(500)}) for i, x in enumerate("pq")
    }
    team = JointPolicy({"p": Constant(1.2), "q": Constant(1.0)}, {"a": "p", "b": "q"})
    logs = jaxrl.MultiAgentBatch(parts, 500)
    row = compare({"team": team}, ["is"], logs).table.iloc[0]
    weights = stats.norm.pdf(parts["p"]["rewards"], 1.2, 0.5) / np.exp(parts["p"]["action_logp"])
    expected = np.mean(weights * (parts["p"]["rewards"] + parts["q"]["rewards"]) / 2)
    assert row["v_target"] == pytest.approx(float(expected), rel=1e-4)
    with pytest.raises(ValueError, match="all be one agent's"):
        compare({"team": team, "one": Constant()}, logs=logs)


def test_the_wrappers_of_a_class_of_ones_own_are_respected():
    class Outer(jaxrl.Policy):
        inner: jaxrl.Policy

        def distribution(self, observation):
            return self.inner.distribution(observation)

    def run(env, policy, **options):
        policy = Outer(policy.with_wrappers(env.wrappers))
        return compare({"a": policy}, ["is"], jaxrl.SampleBatch(bandit(0)), **options)

    env = jaxrl.Environment(Point(), Reach(limit=5.0))
    with pytest.raises(ValueError, match="action_repeat=2 in Python"):
        run(wrappers.repeat_action(env, 2), Constant())
    with pytest.raises(ValueError, match="control_timestep"):
        ope.compare(
            LOGS,
            POLICIES
            | {"slow": Constant().with_wrappers(env.replace(control_timestep=0.2).wrappers)},
        )
    with pytest.raises(ValueError, match=r"takes stacks of \(2,\) observations"):
        run(wrappers.stack_observations(env, 2), Constant())
    halved = run(wrappers.rescale_action(env, -2.5, 2.5), Constant(0.5, 0.25), action_units="task")
    assert halved.table["ess"][0] == pytest.approx(500, rel=1e-4)


class Tempered(ope.ImportanceEstimator):
    power: float = 0.5

    def formula(self, logs, key):
        tempered = logs.replace(log_weights=self.power * logs.log_weights)
        return ope.WeightedSum.of(tempered, logs.rewards).replace(normalizer="all")


class MeanRewards(ope.FittedModel):
    """Q as if each action's mean reward were all that followed it."""

    def fit(self, logs, policy, gamma, key):
        chosen = jax.nn.one_hot(logs.actions, 2)
        return logs.rewards @ chosen / chosen.sum(axis=0), {"rows": jnp.sum(chosen)}

    def q(self, observation, action, steps_left):
        return self.trained_params()[action]


class FirstReward(ope.ReturnEstimator):
    def evaluate(self, logs, key):
        is_first = logs.episodes.step == 0
        return {"v_target": logs.rewards.mean(where=is_first)}, {"is odd": logs.take("t") > 9}


def test_saved_joint_networks_read_each_agents_vector(tmp_path):
    def save(name, size):
        spec = {"x": specs.Array((), float), "y": specs.Array((size,), float)}
        network = jaxrl.MLPPolicy.create(spec, specs.Array((1,), float), jax.random.key(0), ())
        jaxrl.save_policy(tmp_path / name, JointPolicy({"p": network}, {"a": "p"}))
        return {name: tmp_path / name}

    rows = bandit(0) | {"eps_id": np.arange(500), "obs": np.zeros((500, 2))}
    logs = jaxrl.MultiAgentBatch({"p": jaxrl.SampleBatch(rows)}, 500)
    assert "read as x (1), y (1)." in compare(save("team", 1), [FirstReward], logs).notes[-1]
    with pytest.raises(ValueError, match=r"'wide \(a\)' does not fit the logs"):
        compare(save("wide", 2), [FirstReward], logs)


def test_estimators_and_models_of_ones_own(tmp_path):
    estimators = {
        "wis": "wis",
        "one": functools.partial(Tempered, power=1.0),
        "zero": functools.partial(Tempered, power=0.0),
        "myopic": functools.partial(ope.DirectMethod, q_model=MeanRewards(), num_resamples=0),
        "$first^": FirstReward,
    }
    result = compare({"new": Table(TARGET)}, estimators)
    values = result.table.set_index("estimator")["v_target"]
    assert values["one"] == pytest.approx(values["wis"], rel=1e-5)
    assert values["zero"] == pytest.approx(result.summary["v_behavior"], rel=1e-4)
    rewards, actions, first = np.asarray(LOGS["rewards"]), LOGS["actions"], LOGS["t"] == 0
    means = TARGET @ [rewards[actions == x].mean() for x in (0, 1)]
    assert values["myopic"] == pytest.approx(means[LOGS["obs"]["state"][first]].mean(), rel=1e-4)
    assert values["$first^"] == pytest.approx(rewards[first].mean(), rel=1e-4)
    assert result.table["verdict"].tolist() == [*["usable"] * 3, "do not trust", "rests on a model"]
    assert result.difference("new", "logs", "$first^")[1:] == (-np.inf, np.inf)
    assert compare({"new": Table(TARGET)}, [Tempered]).ranked_by == "Tempered"
    with pytest.raises(ValueError, match="Row 0 of the batch is odd"):
        FirstReward(Table(TARGET), GAMMA).estimate(LOGS.replace(t=LOGS["t"] + 10))

    path = tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        result.write_report(path)
    assert path.read_text() == "mine"
    result.write_report(str(path), overwrite=True)
    assert path.read_text().startswith("<!doctype html>")
    assert "<h2>Myopic</h2>" in path.read_text()


def test_a_model_is_trained_once_for_each_policy_and_a_wrong_one_is_found_out():
    calls, direct = [], functools.partial(ope.DirectMethod, q_model=MeanRewards())
    result = compare(estimators={"a": direct, "b": direct}, progress=lambda x, *_: calls.append(x))
    assert calls.count("Fitting MeanRewards") == 3
    assert (set(result.table["verdict"]), result.winner) == ({"do not trust"}, None)
    for row in result.table.itertuples():  # though the model is far too low
        assert row.v_target_low <= row.v_target < TRUTHS[row.policy] < row.v_target_high


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"policies": {}}, ValueError, "at least one policy"),
        ({"policies": {"logs": Table(TARGET)}}, ValueError, "the logs' own name"),
        ({"policies": [Table(TARGET)]}, TypeError, "by name"),
        ({"policies": {"a": 3}}, TypeError, "Compare a Policy, its folder or a function"),
        ({"policies": {"a": Constant()}}, ValueError, "'a' does not fit the logs.*type float32"),
        ({"estimators": ["wiss"]}, ValueError, "Did you mean 'wis'"),
        ({"estimators": []}, ValueError, "Give estimators"),
        ({"estimators": [functools.partial(Tempered)]}, ValueError, "Give estimators"),
        ({"estimators": {"a": lambda *_: 1}}, TypeError, "takes a ReturnEstimator"),
        ({"truth": {"old": 1.0}}, ValueError, "no value for the policy 'new'"),
        ({"columns": {"rewards": "score"}}, ValueError, "the logs are a batch"),
        ({"action_units": "metres"}, ValueError, "action_units is"),
        ({"logs": LOGS.replace(rewards=None)}, ValueError, "lacks these columns: rewards"),
        ({"logs": {"obs": []}}, TypeError, "Expected a SampleBatch"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        compare(**options)


def test_only_comparing_imports_pandas_and_only_a_report_matplotlib():
    code = """
import sys, jaxrl
assert not {"pandas", "matplotlib", "jinja2", "mujoco"} & sys.modules.keys()
jaxrl.ope.compare
assert not {"matplotlib", "jinja2", "mujoco"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
