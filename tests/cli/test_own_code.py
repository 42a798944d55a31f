"""Tasks and networks of the user's own, in every command."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxrl
from jaxrl.cli import app
from tests.networks.parts import Keyed, cue, untrained
from tests.toys import Constant

CODE = """
from pathlib import Path

import jaxrl
from tests.agents.probes import probe
from tests.networks.parts import LSTM
from tests.toys import Constant

Path("imported").touch()
task = lambda: jaxrl.wrappers.stack_observations(probe(aim=1.0), 2)
bare = lambda: probe(aim=1.0)
network = lambda: LSTM(4)
policy = Constant
number = 3
needy = lambda size: None
"""
SMALL = "--num-envs=4 --num-steps=4 --num-minibatches=2 --eval-episodes=2 --action-repeat=2"


@pytest.fixture(autouse=True)
def _beside_own_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my code").mkdir()
    Path("my code/own.py").write_text(CODE)


def run(command, error=None):
    arguments = [x.replace("OWN", "my code/own.py") for x in command.split()]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == (error is not None), (result.output, result.exception)
    assert (error or "") in result.stderr
    return result.stdout


@pytest.mark.slow
def test_the_whole_loop():
    own = "OWN:task --actor OWN:network --actor-keys sign"
    run(f"train {own} --critic gru --out run --steps 32 {SMALL}")
    run("train --out run --resume --steps 64", "actor is my code/own.py:network, and code is never")
    run("train --out run --resume --actor OWN:network", "task is my code/own.py:task, and code")
    assert json.loads(run(f"train {own} --out run --resume --steps 64 --json"))["steps"] == 64
    assert json.loads(Path("run/policy/policy.json").read_text())["task"] == "own.py:task"

    flags = "--task OWN:task --network OWN:network --episodes 30"
    run(f"collect run/policy --out logs.parquet {flags}")
    Path("truth.json").write_text(run(f"evaluate run/policy {flags} --json"))
    options = "--network OWN:network --estimator is --truth truth.json --json"
    (row,) = json.loads(run(f"ope logs.parquet run/policy {options}"))["policies"]
    assert row["estimates"]["is"]["ess"] == pytest.approx(30)

    logs = jaxrl.read_batch("logs.parquet")
    signs = logs["obs"]["sign"]
    pd.DataFrame({"t": logs["t"], "sign_0": signs[:, 0], "sign_1": signs[:, 1]}).to_csv("in.csv")
    run("predict run/policy in.csv --out actions.csv --network OWN:network")
    policy = jaxrl.load_policy("run/policy", "my code/own.py:network")
    memory, _ = policy.step(policy.initial_memory(), {"sign": signs[0]})
    second = policy.step(memory, {"sign": signs[1]})[1].mode()
    np.testing.assert_allclose(pd.read_csv("actions.csv")["action0"][1], second, atol=1e-6)
    assert "next_memory" in run("export run/policy --out model.onnx --network OWN:network")
    run("render run/policy --out film.gif --task OWN:task --network OWN:network", "can be filmed")


def test_no_file_imports_code_by_itself():
    jaxrl.save_policy("constant", Constant(), task="my code/own.py:bare")
    jaxrl.save_policy("mlp", untrained(jaxrl.networks.MLP(()), cue()), task="my code/own.py:bare")
    jaxrl.save_policy("keyed", untrained(Keyed(), cue()))
    run("evaluate mlp", "trained on own.py:bare, and code is never imported")
    run("evaluate constant", "is a Constant, whose code is not saved")
    run("export keyed --out model.onnx", "Name its factory with --network")
    assert not Path("imported").exists()

    output = run("evaluate constant --task OWN:bare --network OWN:policy --episodes 50 --json")
    assert json.loads(output)["policies"][0]["horizon"] == 4


def test_a_module_in_the_working_folder(monkeypatch):
    monkeypatch.chdir("my code")
    monkeypatch.delitem(sys.modules, "own", raising=False)
    scores = jaxrl.evaluate("own:bare", Constant(0.5), jax.random.key(0), 20)
    assert set(scores["returns"].tolist()) == {0, -4}
    del sys.modules["own"]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("OWN:number", "must give an environment, not 3"),
        ("OWN:needy", "must work without arguments"),
        ("OWN:nothing", "defines nothing called 'nothing'"),
        ("absent.py:task", "absent.py"),
        ("absent.module:task", "No module named 'absent'"),
        ("OWN:bare --engine fused", "Choose it where you build the physics"),
        ("OWN:bare --actor lstm", "actor is cnn, gru or file.py:name"),
        ("OWN:bare --critic OWN:number", "must be a flax.linen.Module"),
        ("OWN:bare --actor-keys sign,speed", "There is no key 'speed'"),
        ("OWN:bare --agent sac --actor gru", "SAC cannot train a network with memory"),
        ("OWN:bare --devices 99", "99 devices are asked for"),
    ],
)
def test_mistakes_leave_no_folder(arguments, error):
    run(f"train {arguments} --out run", error)
    assert not Path("run").exists()
