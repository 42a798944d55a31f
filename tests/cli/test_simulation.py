import json
from pathlib import Path

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxrl
from jaxrl.cli import app

SIZE = "--episodes", "200", "--steps", "50"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = jaxrl.suite.load("cartpole", "balance")
    policy = jaxrl.MLPPolicy.create(env.observation_spec(), env.action_spec(), jax.random.key(0))
    jaxrl.save_policy("policy", policy, task="cartpole-balance")


def run(*arguments):
    return CliRunner().invoke(app, arguments)


def test_collect_and_evaluate_supply_ope():
    collected = json.loads(run("collect", "policy", "--out", "log.parquet", *SIZE, "--json").stdout)
    rewards = np.asarray(jaxrl.read_batch("log.parquet")["rewards"], float).reshape(200, 50)
    assert collected["return"] == pytest.approx(rewards.sum(1).mean())

    Path("truth.json").write_text(run("evaluate", "policy", *SIZE, "--json").stdout)
    (truth,) = json.loads(Path("truth.json").read_text())["policies"]
    logged = rewards @ 0.99 ** np.arange(50)
    assert truth["value_standard_error"] == pytest.approx(logged.std() / 200**0.5, rel=0.3)
    assert truth["value"] == pytest.approx(logged.mean(), abs=5 * truth["value_standard_error"])
    assert f"{truth['value']:.2f}"[:3] in run("evaluate", "policy", *SIZE).stdout

    result = run("ope", "log.parquet", "policy", "--estimator=is", "--truth=truth.json", "--json")
    (row,) = json.loads(result.stdout)["policies"]
    assert row["truth"] == truth["value"]
    assert row["estimates"]["is"]["v_target"] == pytest.approx(logged.mean(), rel=1e-3)


def test_repeated_actions_shorten_the_horizon():
    result = run("evaluate", "policy", "--episodes", "2", "--action-repeat", "3", "--json")
    (row,) = json.loads(result.stdout)["policies"]
    assert row["horizon"] == 334


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "mine.parquet"], "Pass --overwrite"),
        (["--out", "log.xlsx"], ".parquet"),
        (["--out", "log.parquet", "--task", "cartpole-balanse"], "cartpole-balance"),
        (["--out", "mine.parquet", "--overwrite", "--task", "pendulum-swingup"], "does not fit"),
    ],
)
def test_collect_names_bad_input_and_loses_nothing(options, message):
    Path("mine.parquet").write_text("mine")
    result = run("collect", "policy", *options)
    assert result.exit_code == 1
    assert message in result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["mine.parquet", "policy"]
    assert Path("mine.parquet").read_text() == "mine"
