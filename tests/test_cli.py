import json
import subprocess
import sys

import jax
import pytest
from typer.testing import CliRunner

import jaxrl
from jaxrl.cli import app, demo_run
from jaxrl.io import checkpoint


def demo(out, *options):
    return CliRunner().invoke(app, ["demo", "--out", str(out), "--steps", "70000", *options])


def test_a_short_demo_twice_in_one_folder(tmp_path):
    result = demo(tmp_path, "--json")
    summary = json.loads(result.stdout)
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert (summary["engine"], summary["diverged"]) == ("fused", 0)
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")

    env, policy = jaxrl.suite.load("cartpole", "swingup"), jaxrl.load_policy(tmp_path / "policy")
    returns = jaxrl.rollout(env, policy, jax.random.key(9), 100, 1000, True)["rewards"].sum(1)
    assert abs(summary["return"] - returns.mean()) <= 6 * summary["return_standard_error"]
    trusted = [row for row in summary["estimates"] if row["trusted"]]
    assert trusted
    for row in trusted:
        error = row["true_standard_error"] * (1 + summary["logged_episodes"] / row["ess"]) ** 0.5
        assert abs(row["wis"] - row["true"]) <= 4 * error

    assert checkpoint.saved_task(tmp_path / "policy") == "cartpole-swingup"

    again = demo(tmp_path)
    assert "Replacing the earlier demo" in again.stderr
    assert "Diverged episodes: 0" in " ".join(again.stdout.split())


def test_the_demo_counts_divergence(tmp_path, monkeypatch):
    env = jaxrl.suite.load("cartpole", "swingup")
    fragile = env.replace(physics=env.physics.with_model(actuator_gear=[[1e14, 0, 0, 0, 0, 0]]))
    monkeypatch.setattr(demo_run.suite, "load", lambda *names: fragile)
    assert json.loads(demo(tmp_path, "--json").stdout)["diverged"] > 70_000


@pytest.mark.parametrize(
    ("out", "message"), [(".", "not from a demo"), ("summary.json", "is a file")]
)
def test_other_peoples_files_are_left_alone(tmp_path, out, message):
    (tmp_path / "summary.json").write_text("mine")
    result = demo(tmp_path / out)
    assert (result.exit_code, (tmp_path / "summary.json").read_text()) == (1, "mine")
    assert message in result.stderr


@pytest.mark.slow
def test_help_imports_none_of_the_commands_work():
    code = "import sys, jaxrl.cli; sys.exit(bool({'mujoco', 'matplotlib'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], timeout=600).returncode == 0


def test_the_list_of_tasks(monkeypatch):
    monkeypatch.setattr(jaxrl.suite, "ALL_TASKS", (("cartpole", "swingup"), ("lqr", "lqr_2_1")))
    cartpole, lqr = json.loads(CliRunner().invoke(app, ["list", "--json"]).stdout)
    assert (cartpole["task"], cartpole["steps"], lqr["steps"]) == ("cartpole-swingup", 1000, None)

    rows = iter([cartpole, lqr | {"auto": "native", "refusals": {"fused": "Why.", "mjx": "Why."}}])
    monkeypatch.setattr("jaxrl.suite.catalogue.describe", lambda *names: next(rows))
    text = " ".join(CliRunner().invoke(app, ["list"]).stdout.split())
    assert "cartpole-swingup 5 1 1000 fused native fused mjx" in text
    assert "lqr-lqr_2_1 4 1 any native native" in text
    assert "Not on fused and mjx: lqr-lqr_2_1. Why." in text
