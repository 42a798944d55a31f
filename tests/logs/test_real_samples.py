"""Files that RLlib and Minari wrote, in the folder that `JAXRL_TEST_DATA` names."""

import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import struct

import jaxrl
from jaxrl import ope
from jaxrl.distributions import Categorical, Normal
from tests.logs.samples import assert_holds, lengths

DATA = Path(os.environ.get("JAXRL_TEST_DATA", "absent"))
LOGS = DATA / "rllib-logs"
pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason="JAXRL_TEST_DATA names no samples")
EXPECTED = json.loads((LOGS / "expected.json").read_text()) if LOGS.is_dir() else {"files": {}}
USED = "obs", "actions", "rewards", "action_logp", "eps_id", "t"


class Linear(jaxrl.Policy):
    weights: jax.Array
    bias: jax.Array
    scale: float | None = None

    def distribution(self, observation):
        output = observation @ self.weights + self.bias
        return Categorical(output) if self.scale is None else Normal(output, self.scale)


class LinearQ(struct.PyTreeNode):
    weights: jax.Array
    bias: jax.Array
    slope: float | None = None

    def q(self, observation, action, steps_left):
        output = observation @ self.weights + self.bias
        return output[action] if self.slope is None else output + self.slope * action


def estimators(kind, gamma):
    """By their names among the right answers."""
    names = ("QW", "QB") if kind == "discrete" else ("GQW", "GQB", "GQA")
    model = LinearQ(*(np.array(EXPECTED["policies"][kind][name]) for name in names))
    usual = {"policy": target(kind), "gamma": gamma, "num_resamples": 0}
    return {
        "pdis": ope.ImportanceSampling(**usual),
        "trajectory_is": ope.ImportanceSampling(**usual, per_decision=False),
        "wis_absorbing": ope.WeightedImportanceSampling(**usual),
        "wis_alive_only": ope.WeightedImportanceSampling(**usual, keep_ended=False),
        "trajectory_wis": ope.WeightedImportanceSampling(**usual, per_decision=False),
        "dm": ope.DirectMethod(**usual, q_model=model),
        "dr": ope.DoublyRobust(**usual, q_model=model),
        "wdr_absorbing": ope.WeightedDoublyRobust(**usual, q_model=model),
    }


@jax.jit
def estimate(estimators, batch):
    return {name: estimator.estimate(batch) for name, estimator in estimators.items()}


def target(kind):
    names = ("W", "B") if kind == "discrete" else ("GW", "GB", "GSTD")
    return Linear(*(np.array(EXPECTED["policies"][kind][name]) for name in names))


@pytest.mark.parametrize("name", EXPECTED["files"])
@pytest.mark.slow
def test_estimates_from_rllibs_logs(name):
    expected, batch = EXPECTED["files"][name], jaxrl.read_batch(LOGS / name)
    assert len(batch) == expected["rows"]
    if "two_policies" in name:
        assert list(batch.policy_batches) == ["p0", "p1"]
        assert batch.agent_steps() == 2 * batch.env_steps()
        with pytest.raises(ValueError, match="default_policy"):
            ope.ImportanceSampling(target("discrete"), 1.0).estimate(batch)
    for gamma, values in expected.get("float64", {}).items():
        assert [len(x) for x in batch.split_by_episode()] == expected["episode_lengths"]
        rows = batch["default_policy"] if "ma_default" in name else batch
        rows = jaxrl.SampleBatch({key: rows[key] for key in USED})  # so that files share compiles
        results = estimate(estimators(expected["policy"], float(gamma)), rows)
        ours = {key: float(x["v_target"]) for key, x in results.items()}
        ours |= {"v_behavior": results["dr"]["v_behavior"], "ess_final": results["dr"]["ess"]}
        assert ours == pytest.approx(values, rel=1e-4, abs=1e-30)


@pytest.mark.parametrize("version", ["ray-2.0", "ray-2.61"])
def test_compression_changes_nothing(version):
    plain, compressed = (
        jaxrl.read_batch(LOGS / version / f"dict_obs_{form}.json")
        for form in ("plain", "compressed")
    )
    assert list(plain["obs"]) == ["pos", "vel"]
    assert_holds(compressed, plain)


def test_rows_and_episodes_are_the_same_as_batches():
    rows = jaxrl.read_batch(LOGS / "public/cartpole-v1_rows.jsonl")
    batches = jaxrl.read_batch(LOGS / "public/cartpole_small.json")
    for name in batches:
        np.testing.assert_allclose(rows[name], batches[name], atol=1e-6)
    episodes = jaxrl.read_batch(LOGS / "ray-2.61/episodes_msgpack.parquet")
    batches = jaxrl.read_batch(LOGS / "ray-2.61/single_plain.json")[: len(episodes)]
    assert lengths(episodes) == [5, 12, 1, 8, 12]
    assert_holds(episodes, {name: batches[name] for name in episodes})


def test_parquet_rows():
    cartpole, pendulum = map(jaxrl.read_batch, sorted(LOGS.glob("public/*.parquet")))
    assert (lengths(cartpole), cartpole["obs"].shape) == ([20], (20, 4))
    assert (lengths(pendulum), pendulum["obs"].shape) == ([10, 20], (30, 3))
    assert np.array_equal(cartpole["obs"][1:], cartpole["new_obs"][:-1])


def test_minaris_two_formats():
    arrow, hdf5 = map(jaxrl.read_batch, sorted(DATA.glob("minari/cartpole/tiny-*")))
    assert lengths(arrow) == [15, 9, 15, 9]
    assert_holds(hdf5, arrow)


@pytest.mark.parametrize(
    ("name", "truth", "expected"),
    [
        ("all", 0.0038, (0.0023596, 0.0023337, 340.4)),
        ("men", 0.0046, (0.0030086, 0.0031894, 655.7)),
    ],
)
def test_the_open_bandit_datasets_clicks_as_they_come(name, truth, expected):
    """The truth is the click rate that a uniform policy was measured to have."""
    columns = {"actions": "item_id", "rewards": "click", "action_prob": "propensity_score"}
    columns["obs"] = [f"user_feature_{i}" for i in range(4)]
    path = DATA / "open_bandit" / f"{name}.csv"
    table = ope.compare(path, ["uniform"], estimators=["is", "wis"], columns=columns).table
    wis, plain = table["v_target"]
    assert (plain, wis, table["ess"][0]) == pytest.approx(expected, rel=1e-3)
    assert table.eval(f"0 <= v_target_low < {truth} < v_target_high < 0.04").all()
