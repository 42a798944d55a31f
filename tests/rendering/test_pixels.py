"""Images as observations: from the wrapper, through a run, to the predictor and the estimators."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import jaxrl
from jaxrl import networks, wrappers
from jaxrl.cli import app

KEY, SIDE = jax.random.key(0), 24
SMALL = networks.CNN(((8, 4, 4), (8, 3, 1)), (32,))


@pytest.fixture(scope="module")
def task():
    return jaxrl.suite.load("pendulum", "swingup", time_limit=0.19)  # 10 steps


@pytest.fixture(scope="module")
def env(task):
    return wrappers.stack_observations(
        wrappers.pixels(wrappers.repeat_action(task, 2), SIDE, SIDE), 2
    )


@pytest.fixture(scope="module")
def policy(env):
    policy = jaxrl.NetworkPolicy.of(SMALL, env.observation_spec(), env.action_spec(), KEY)
    return policy.reinitialize(KEY, gain=1.0).with_wrappers(env.wrappers)


@pytest.fixture(scope="module")
def logs(env, policy):
    return jaxrl.rollout(env, policy, KEY, num_envs=4, num_steps=10)


def test_the_stack_holds_the_images_of_the_states_that_were_seen(task, env):
    (state, timestep), (plain, _) = env.reset(KEY), task.reset(KEY)
    frames = [plain.physics.render(SIDE, SIDE, 0)] * 2
    for _ in range(5):
        np.testing.assert_allclose(timestep.observation["pixels"], frames[-2:], atol=1)
        state, timestep = env.step(state, jnp.ones(1))
        for _ in range(2):
            plain, _ = task.step(plain, jnp.ones(1))
        frames.append(plain.physics.render(SIDE, SIDE, 0))
    assert (list(timestep.observation), bool(timestep.last())) == (["pixels"], True)
    assert timestep.observation["pixels"].dtype == np.uint8
    assert (frames[0] != frames[-1]).any()

    state, first = env.step(state, jnp.ones(1))
    np.testing.assert_array_equal(
        first.observation["pixels"][0], state.physics.render(SIDE, SIDE, 0)
    )
    _, undone = env.step(state, jnp.full(1, jnp.nan))
    np.testing.assert_array_equal(undone.observation["pixels"], first.observation["pixels"])


def test_the_state_may_stay_beside_the_image_and_a_repeat_may_go_around(task):
    env = wrappers.repeat_action(wrappers.pixels(task, 12, 16, "fixed", pixels_only=False), 2)
    assert list(env.observation_spec()) == ["orientation", "velocity", "pixels"]
    assert env.observation_spec()["pixels"].shape == (12, 16, 3)
    jaxrl.testing.check_environment(env, num_steps=12)
    with pytest.raises(ValueError, match="already has the key 'pixels'"):
        wrappers.pixels(env, pixels_only=False)
    with pytest.raises(ValueError, match="no camera 7"):
        wrappers.pixels(task, camera_id=7)


def test_images_go_through_logs_saving_the_predictor_and_onnx(task, policy, logs, tmp_path):
    jaxrl.write_batch(tmp_path / "logs.parquet", rows := logs.flatten())
    read = jaxrl.read_batch(tmp_path / "logs.parquet")
    assert read["obs"]["pixels"].dtype == logs["obs"]["pixels"].dtype == np.uint8
    np.testing.assert_array_equal(images := read["obs"]["pixels"], rows["obs"]["pixels"])
    modes = jax.vmap(lambda x: policy.distribution(x).mode())(rows["obs"])
    assert modes.std() > 1e-3

    jaxrl.save_policy(tmp_path / "policy", policy)
    predictor = jaxrl.RLPredictor.from_checkpoint(tmp_path / "policy", task)
    np.testing.assert_allclose(predictor.predict({"pixels": images})["action"], modes, atol=1e-5)
    frames = {"pixels": images[:, -1], "t": np.asarray(rows["t"])}
    np.testing.assert_allclose(predictor.predict(frames)["action"], modes, atol=1e-5)

    with pytest.raises(ValueError, match=r"pixels holds 0\.\d+, which does not fit in uint8"):
        predictor.predict({"pixels": np.asarray(images) / 256})

    predictor.export_onnx(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert [(x.name, x.type) for x in session.get_inputs()] == [("obs", "tensor(uint8)")]
    np.testing.assert_allclose(session.run(None, {"obs": np.asarray(images)})[0], modes, atol=1e-4)


def test_the_estimators_weigh_a_policys_own_logs_alike(policy, logs):
    on_policy = np.mean(np.asarray(logs["rewards"]).reshape(-1, 5) @ 0.9 ** np.arange(5))
    logs = logs.replace(rewards=logs["rewards"] + 1)
    value = jaxrl.ope.ImportanceSampling(policy, gamma=0.9).estimate(logs)["v_target"]
    np.testing.assert_allclose(value, on_policy + np.sum(0.9 ** np.arange(5)), rtol=1e-3)


def test_a_student_learns_to_see_what_its_teacher_knows(optimised, task):
    class Teacher(jaxrl.Policy):
        def distribution(self, observation):
            return jaxrl.distributions.Normal(0.8 * observation["orientation"][1:], jnp.ones(1))

    env = wrappers.pixels(task, SIDE, SIDE)
    agent = jaxrl.agents.DAgger(
        Teacher(), 5e-3, num_envs=64, num_steps=4, num_minibatches=8, actor=SMALL
    )
    student = agent.train(env, agent.init(env, KEY), 30)[0].policy
    states, timesteps = jax.vmap(env.reset)(jax.random.split(jax.random.key(1), 64))
    modes = jax.vmap(lambda x: student.distribution(x).mode())(timesteps.observation)
    assert np.abs(modes - 0.8 * np.sin(states.physics.data.qpos)).mean() < 0.1
    assert student.wrappers == env.wrappers

    repeating = Teacher().with_wrappers(wrappers.repeat_action(task, 2).wrappers)
    with pytest.raises(ValueError, match=r"teacher was trained with .*repeat_action\(2,\)"):
        agent.replace(teacher=repeating).init(env, KEY)


def test_a_network_normalises_the_state_beside_an_image_and_not_the_image(task):
    spec = {"a": jnp.zeros(2), "pixels": jnp.zeros((SIDE, SIDE, 3), jnp.uint8), "z": jnp.zeros(())}
    policy = jaxrl.NetworkPolicy.of(SMALL, spec, task.action_spec(), KEY)
    rows = jax.tree.map(lambda x: jnp.stack([x + 1, x + 3])[None], spec)
    mean = policy.view.update(policy.normalizer, rows, jnp.ones((1, 2), bool)).mean
    np.testing.assert_array_equal(mean, [2, 2, *[0] * (3 * SIDE**2), 2])


@pytest.mark.slow
def test_the_command_trains_a_teacher_and_then_its_student(tmp_path):
    def run(*words):
        result = CliRunner().invoke(app, [*map(str, words), "--json"])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    sizes = "--image-size=40", "--frame-stack=2", "--num-envs=16", "--eval-episodes=2"
    flags = "--pixels", "--out", tmp_path, "--eval-every=1e6", *sizes
    summary = run("train", "pendulum-swingup", *flags, "--steps=768", "--teacher-steps=6000")
    assert (summary["agent"], summary["steps"], summary["action_repeat"]) == ("dagger", 768, 3)
    assert jaxrl.load_policy(tmp_path / "teacher/policy").layout[0] == ("orientation", (2,))
    assert jaxrl.load_policy(summary["policy"]).layout == (("pixels", (2, 40, 40, 3)),)

    logs = tmp_path / "logs.parquet"
    run("collect", summary["policy"], "--episodes=4", "--steps=20", "--out", logs)
    found = run("ope", logs, summary["policy"], "--out", tmp_path / "report.html")
    assert "obs/pixels holds images" in json.dumps(found)


@pytest.mark.slow
def test_a_student_resumes_from_within_its_teachers_run_and_with_a_teacher_that_moved(
    task, tmp_path
):
    def interrupt(run):
        if run.steps:
            raise KeyboardInterrupt

    sizes = {"steps": 64, "num_envs": 8, "eval_episodes": 2, "actor_keys": "orientation"}
    with pytest.raises(ValueError, match="too small"):
        jaxrl.train(task, tmp_path / "a", pixels=True, image_size=16)
    assert not (tmp_path / "a").exists()
    with pytest.raises(KeyboardInterrupt):
        jaxrl.train(task, tmp_path / "a", teacher_steps=96, callback=interrupt, **sizes)
    first = jaxrl.train(task, tmp_path / "a", resume=True)
    assert (first.settings["agent"], first.steps) == ("dagger", 64)

    jaxrl.train(task, tmp_path / "b", teacher=tmp_path / "a/teacher/policy", **sizes)
    (tmp_path / "a").rename(tmp_path / "elsewhere")
    longer = jaxrl.train(task, tmp_path / "b", resume=True, steps=128)
    assert longer.history[0]["policy_loss"] == first.history[0]["policy_loss"]
    with pytest.raises(ValueError, match="hidden_sizes is a setting of svg"):
        jaxrl.train(task, pixels=True, hidden_sizes=(8,))


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sac"])
def test_another_learner_takes_the_images_itself(task, agent):
    sizes = {"num_envs": 4, "num_steps": 8} | (
        {"num_updates": 1, "warmup_steps": 0} if agent == "sac" else {}
    )
    run = jaxrl.train(
        task, agent=agent, steps=64, pixels=True, image_size=40, eval_episodes=2, **sizes
    )
    assert (type(run.policy.actor), np.isfinite(run.metrics["value_loss"]).all()) == (
        networks.CNN,
        True,
    )
    if agent == "sac":
        assert run.state.replay.to_batch()["obs"]["pixels"].dtype == np.uint8
