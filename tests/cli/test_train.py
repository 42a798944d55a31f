import dataclasses
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import jaxrl
from jaxrl.checkpoints import saved_run
from jaxrl.cli import app
from jaxrl.training import folder
from jaxrl.training import run as running
from tests.toys import assert_trees_equal

DATA = Path(__file__).parents[1] / "data"
SMALL = "cartpole-balance --num-envs 2 --num-steps 100 --hidden-sizes 4 --action-repeat 2"
SMALL += " --steps 2900 --eval-every 1200 --eval-episodes 2 --checkpoint-seconds 0"
RUNS = {
    "ppo": f"{SMALL} --agent ppo --num-minibatches 2",
    "sac": f"{SMALL} --agent sac --num-updates 4 --buffer-size 400 --warmup-steps 300",
    "svg": f"{SMALL} --num-updates 64 --batch-size 8 --critic-sizes 4 --warmup-steps 300",
}


def train(out, arguments):
    return CliRunner().invoke(app, ["train", "--out", str(out), *arguments.split()])


def metrics(out):
    return pd.read_csv(out / "metrics.csv").drop(columns="seconds")


def assert_same_run(out, whole):
    actual, expected = (saved_run.read(x / "checkpoint.npz").arrays for x in (out, whole))
    assert {k: x.tobytes() for k, x in actual.items()} == {
        k: x.tobytes() for k, x in expected.items()
    }
    pd.testing.assert_frame_equal(metrics(out), metrics(whole), check_exact=True)
    assert_trees_equal(*(jaxrl.load_policy(x / "policy") for x in (out, whole)))
    board = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("value_loss")] == list(metrics(out)["steps"])
    for part in (".", "snapshots"):
        assert {x.name for x in (out / part).iterdir()} == {
            x.name for x in (whole / part).iterdir()
        }


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    result = train(out, RUNS["ppo"] + " --json")
    assert result.exit_code == 0, result.output
    return out, json.loads(result.stdout)


def at_iteration(monkeypatch, number, act):
    iterate = running.iterate

    def patched(run):
        return iterate((len(run.history) + 1 == number and act(run)) or run)

    monkeypatch.setattr(running, "iterate", patched)


def test_what_a_run_writes(whole):
    out, summary = whole
    table = metrics(out)
    assert (summary["steps"], list(table["steps"])) == (3200, list(range(400, 3600, 400)))
    assert table["episodes"].sum() == 2  # each environment took 1,600 of the task's steps
    evaluated = table.dropna(subset="eval_return")
    snapshots = sorted(int(path.name) for path in (out / "snapshots").iterdir())
    assert list(evaluated["steps"]) == snapshots == [1200, 2400, 3200]
    events = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("eval_return")
    np.testing.assert_allclose([x.value for x in events], evaluated["eval_return"], rtol=1e-6)
    assert Image.open(out / "curve.png").size == (840, 480)

    command = ["evaluate", str(out / "policy"), "--episodes=2", "--deterministic", "--json"]
    (row,) = json.loads(CliRunner().invoke(app, command).stdout)["policies"]
    assert (row["task"], row["action_repeat"], row["horizon"]) == ("cartpole-balance", 2, 500)


def test_no_run_is_overwritten_or_changed(whole, tmp_path, monkeypatch):
    out, _ = whole
    before = (out / "checkpoint.npz").read_bytes()
    assert "already holds a run" in train(out, RUNS["ppo"]).stderr
    monkeypatch.setenv("HOME", str(out.parent))
    assert "already holds a run" in train(f"~/{out.name}", RUNS["ppo"]).stderr
    with jax.enable_x64(True), pytest.raises(ValueError, match="JAX_ENABLE_X64=0"):
        saved_run.SavedRun({}, {}).restore(None)
    assert "has gamma 0.99, and cannot be resumed" in train(out, "--resume --gamma 0.5").stderr
    assert "already taken 3,200 steps" in train(out, "--resume --steps 400").stderr
    with folder.claim(out, is_new=False):
        assert "Another process" in train(out, "--resume").stderr
    assert (out / "checkpoint.npz").read_bytes() == before

    assert "no run to resume" in train(tmp_path, "--resume").stderr
    (tmp_path / "metrics.csv").write_text("mine")
    assert "holds metrics.csv" in train(tmp_path, RUNS["ppo"] + " --resume").stderr
    (tmp_path / "checkpoint.npz").write_bytes(before[:-100])
    assert "is damaged" in train(tmp_path, "--resume").stderr


def test_overwrite_replaces_a_run_and_nothing_else(whole, tmp_path):
    out = shutil.copytree(whole[0], tmp_path / "run")
    (out / "snapshots" / "notes.txt").write_text("mine")
    shorter = RUNS["ppo"].replace("--steps 2900", "--steps 400") + " --overwrite"
    assert "Pass one" in train(out, shorter + " --resume").stderr
    assert "There is no activation" in train(out, shorter + " --activation relo").stderr
    assert jaxrl.load_policy(out / "policy").normalizer.count == 1600
    assert (result := train(out, shorter)).exit_code == 0, result.output
    assert sorted(x.name for x in (out / "snapshots").iterdir()) == ["0000000400", "notes.txt"]
    assert list(metrics(out)["steps"]) == [400]
    assert "steps: 400" in (out / "config.yaml").read_text()
    assert jaxrl.load_policy(out / "policy").normalizer.count == 200


def test_no_output_names_the_folder_that_it_was_written_in(whole, tmp_path):
    jaxrl.RLPredictor.from_checkpoint(whole[0] / "policy").export_onnx(tmp_path / "policy.onnx")
    for file in filter(Path.is_file, (*whole[0].rglob("*"), tmp_path / "policy.onnx")):
        for folder_ in (tempfile.gettempdir(), tmp_path.parent, Path(jaxrl.__file__).parent):
            assert f"{folder_}/".encode() not in file.read_bytes(), file


@pytest.fixture
def _interruptible():
    """A background job starts with SIGINT ignored, which the command respects."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_interruptible")
def test_ctrl_c_saves_first(whole, tmp_path, monkeypatch):
    at_iteration(monkeypatch, 2, lambda _: signal.raise_signal(signal.SIGINT))
    result = train(tmp_path, f"--config {whole[0] / 'config.yaml'}")
    assert (result.exit_code, "Saved at step 800" in result.stderr) == (130, True), result.output
    assert train(tmp_path, "--resume").exit_code == 0
    assert_same_run(tmp_path, whole[0])


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(whole, tmp_path, monkeypatch):
    def corrupt(run):
        moments = run.state.value_normalizer
        moments = moments.replace(mean=moments.mean * jnp.nan)
        return dataclasses.replace(run, state=run.state.replace(value_normalizer=moments))

    with monkeypatch.context() as patch:
        at_iteration(patch, 5, corrupt)
        result = train(tmp_path, RUNS["ppo"])
    assert result.exit_code == 1
    assert "not finite at step 2,000. The last good checkpoint, of step 1,600" in result.stderr
    assert train(tmp_path, "--resume").exit_code == 0
    assert_same_run(tmp_path, whole[0])


@pytest.mark.parametrize(
    "name", ["v1/ppo", "v2/ppo", "v3/ppo", pytest.param("v1/sac", marks=pytest.mark.slow)]
)
def test_a_stored_run_resumes(tmp_path, name):
    shutil.copy(DATA / f"training-{name}.npz", tmp_path / "checkpoint.npz")
    stored = saved_run.read(tmp_path / "checkpoint.npz").history
    assert (result := train(tmp_path, "--resume --steps 3600")).exit_code == 0, result.output
    assert list(metrics(tmp_path)["value_loss"][:-1]) == pytest.approx(
        [x["value_loss"] for x in stored]
    )
    assert jaxrl.load_policy(tmp_path / "policy").normalizer.count == 1800


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved_run, "FORMAT_VERSION", 99)
        saved_run.write(tmp_path / "checkpoint.npz", saved_run.SavedRun({}, {}), None)
    assert "Upgrade jaxrl" in train(tmp_path, "--resume").stderr


KILLED_WHILE_SAVING = """
import os, signal, sys
from jaxrl.cli import main
from jaxrl._core import files

name, sync, seen = sys.argv.pop(1), files.sync, []

def die_halfway(path):
    if path.name == name and not seen.append(path) and len(seen) == 3:
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    sync(path)

files.sync = die_halfway
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", ["svg", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("ppo", "sac"))]
)
def test_a_killed_run_resumes_to_the_same_bits(tmp_path, agent):
    whole, out = tmp_path / "whole", tmp_path / "killed"
    assert train(whole, RUNS[agent]).exit_code == 0
    arguments = ["train", "--out", str(out), "--resume", *RUNS[agent].split()]
    for name in ("checkpoint.npz", "policy.json"):
        killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, name, *arguments])
        assert killed.returncode == -signal.SIGKILL

    with subprocess.Popen([sys.executable, "-m", "jaxrl", *arguments]) as process:
        while process.poll() is None and not (out / "snapshots" / "0000002400").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert train(out, "--resume").exit_code == 0
    assert_same_run(out, whole)
