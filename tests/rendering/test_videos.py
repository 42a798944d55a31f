import json
import sys

import av
import jax
import numpy as np
import pytest
from PIL import Image, ImageSequence
from typer.testing import CliRunner

import jaxrl
from jaxrl.cli import app
from jaxrl.training import video


@pytest.fixture(scope="module")
def env():
    return jaxrl.suite.load("cartpole", "balance", "native", time_limit=0.255)  # 26 steps


@pytest.fixture(scope="module")
def policies(env, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    policy = jaxrl.MLPPolicy.create(
        env.observation_spec(), env.action_spec(), jax.random.key(0), ()
    )
    policy = policy.replace(params=jax.tree.map(lambda x: x + 0.3, policy.params))
    jaxrl.save_policy(folder / "named", policy, task="cartpole-balance")
    jaxrl.save_policy(folder / "unnamed", policy)
    wider = jax.tree.map(lambda x: 10 * x, policy.bounds)
    jaxrl.save_policy(folder / "rescaled", policy.replace(bounds=wider), task="cartpole-balance")
    return folder


@pytest.fixture
def short(env, monkeypatch):
    monkeypatch.setattr("jaxrl.suite.load", lambda *names, engine: env)


def render(policy, out, *options):
    size = ["--width", "64", "--height", "48"]
    return CliRunner().invoke(app, ["render", str(policy), "--out", str(out), *size, *options])


def test_a_video_shows_one_episode_of_the_mode(gl, short, env, policies, tmp_path):
    policy = jaxrl.load_policy(policies / "named")
    start = jaxrl.Carry.start(env, jax.random.split(jax.random.key(3))[0], 1)
    state, observation = jax.tree.map(lambda x: np.asarray(x)[0], (start.state, start.observation))
    act = jax.jit(lambda observation: policy.distribution(observation).mode())
    rewards = []
    for number in range(26):
        if number == 24:
            last_image = jaxrl.render(state, camera=1, width=64, height=48)
        state, timestep = env.step(state, act(observation))
        observation = timestep.observation
        rewards.append(float(timestep.reward))

    out = tmp_path / "new folder" / "run.gif"
    summary = json.loads(render(policies / "named", out, "--seed=3", "--camera=1", "--json").stdout)
    assert (summary["steps"], summary["diverged"]) == (26, False)
    assert summary["return"] == pytest.approx(sum(rewards), rel=1e-5)
    with Image.open(out) as gif:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(gif)]
    assert [frame.info["duration"] for frame in frames] == [40] * 7
    errors = [np.abs(np.asarray(frame, float) - last_image).mean() for frame in frames]
    assert errors[-1] == min(errors) < 2

    out = out.with_suffix(".mp4")
    result = render(policies / "unnamed", out, "--task=cartpole-balance", "--seed=3", "--steps=9")
    assert f"is {sum(rewards[:9]):.1f} after 9 steps" in result.stdout
    with av.open(out) as mp4:
        assert (len(list(mp4.decode(video=0))), mp4.duration / av.time_base) == (5, 0.1)
    assert len(list(out.parent.iterdir())) == 2


def test_repeated_actions_make_fewer_steps_of_the_same_episode(gl, short, policies, tmp_path):
    result = render(policies / "named", tmp_path / "run.gif", "--action-repeat=2", "--json")
    summary = json.loads(result.stdout)
    assert (summary["steps"], summary["seconds"]) == (13, 0.28)
    assert 13 < summary["return"] <= 26


def test_a_gif_keeps_time_when_frames_are_not_whole_hundredths(tmp_path):
    with video.writer(tmp_path / "a.GIF", 2, 2) as file:
        file.write((np.full((2, 2, 3), n, np.uint8) for n in range(100)), period=0.045)
    with Image.open(tmp_path / "a.GIF") as gif:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 4500


@pytest.mark.parametrize(
    ("policy", "out", "option", "message"),
    [
        ("lost", "run.avi", "--seed=0", "must end in .gif or .mp4"),
        ("lost", "old.gif/run.gif", "--seed=0", "Cannot write in the folder"),
        ("lost", "run.mp4", "--width=63", "must be even"),
        ("lost", "run.mp4", "--seed=0", "pip install av"),
        ("lost", "old.gif", "--seed=0", "no saved policy"),
        ("unnamed", "old.gif", "--seed=0", "names no task. Give --task"),
        ("named", "old.gif", "--task=cartpole-balence", "Did you mean 'cartpole-balance'"),
        ("rescaled", "old.gif", "--seed=0", "actions lie between [-10.] and [10.]"),
        ("named", "old.gif", "--height=10000000000", "7 frames of 64 by 10,000,000,000 pixels"),
        ("named", "old.gif", "--camera=fixd", "Did you mean 'fixed'"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(
    short, policies, tmp_path, monkeypatch, policy, out, option, message
):
    monkeypatch.setitem(sys.modules, "av", None)
    (tmp_path / "old.gif").write_text("mine")
    result = render(policies / policy, tmp_path / out, option, "--overwrite")
    assert (result.exit_code, message in result.stderr) == (1, True), result.output
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_policy_for_another_task_is_refused(policies, tmp_path, monkeypatch):
    pendulum = jaxrl.suite.load("pendulum", "swingup", "native")
    monkeypatch.setattr("jaxrl.suite.load", lambda *names, engine: pendulum)
    result = render(policies / "named", tmp_path / "run.gif", "--task=pendulum-swingup")
    assert "does not fit pendulum-swingup" in result.stderr
    assert "'orientation': (2,)" in result.stderr
