import json

import jax
import pytest
from typer.testing import CliRunner

import jaxrl
from jaxrl.checkpoints import saved_policy
from jaxrl.cli import app


def demo(out, *options):
    return CliRunner().invoke(app, ["demo", "--out", str(out), "--steps", "70000", *options])


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_a_short_demo_over_an_earlier_one(tmp_path):
    (tmp_path / "summary.json").write_text('{"command": "demo"}')
    result = demo(tmp_path, "--overwrite")
    assert "Diverged episodes: 0" in " ".join(result.stdout.split())
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["engine"], summary["diverged"]) == ("fused", 0)
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")

    env, policy = jaxrl.suite.load("cartpole", "swingup"), jaxrl.load_policy(tmp_path / "policy")
    returns = jaxrl.rollout(env, policy, jax.random.key(9), 100, 1000, True)["rewards"].sum(1)
    assert abs(summary["return"] - returns.mean()) <= 6 * summary["return_standard_error"]
    trusted = [row for row in summary["estimates"] if "wis" not in row["untrusted"]]
    assert trusted
    for row in trusted:
        error = row["true_standard_error"] * (1 + summary["logged_episodes"] / row["ess"]) ** 0.5
        assert [row["wis"], row["wdr"]] == pytest.approx([row["true"]] * 2, abs=4 * error)
        assert [row["fqe"], row["model"]] == pytest.approx([row["true"]] * 2, rel=0.25)

    for row in summary["estimates"]:
        low, high = row["intervals"][row["by"]]
        slack = 3 * row["true_standard_error"]
        assert low - slack < row["true"] < high + slack

    assert saved_policy.load(tmp_path / "policy").task == "cartpole-swingup"


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_the_demo_counts_divergence(tmp_path, monkeypatch):
    env = jaxrl.suite.load("cartpole", "swingup")
    fragile = env.replace(physics=env.physics.with_model(actuator_gear=[[1e14, 0, 0, 0, 0, 0]]))
    monkeypatch.setattr(jaxrl.suite, "load", lambda *names: fragile)
    summary = json.loads(demo(tmp_path, "--json").stdout)
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert summary["diverged"] > 70_000


@pytest.mark.parametrize(
    ("out", "message"), [(".", "Pass --overwrite"), ("summary.json", "is a file")]
)
def test_other_peoples_files_are_left_alone(tmp_path, out, message):
    (tmp_path / "summary.json").write_text("mine")
    result = demo(tmp_path / out)
    assert (result.exit_code, (tmp_path / "summary.json").read_text()) == (1, "mine")
    assert message in result.stderr
