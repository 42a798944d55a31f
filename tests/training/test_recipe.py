"""What `jaxrl.train` chooses when it is told nothing, and which policy it calls the best."""

import shutil

import jax
import numpy as np
import pytest
from dm_env import specs

import jaxrl
from jaxrl import networks, wrappers
from jaxrl.checkpoints import saved_run
from jaxrl.training import overrides, settings
from tests.toys import Constant, Point, Reach
from tests.training.test_train import ENV, Drift, return_at


def chosen(env, module=None, **values):
    given = {name: overrides.Override(x, name) for name, x in values.items()}
    return settings.resolve(given, env, actor=module)


def timed(seconds, time_limit=10):
    class Timed(Point):
        def timestep(self):
            return seconds

    return jaxrl.Environment(Timed(), Reach(), time_limit=time_limit)


def test_the_recipe_does_not_know_a_tasks_name():
    env = jaxrl.suite.load("walker", "run", "native")
    named, own = chosen(env, task="cartpole-swingup"), chosen(env)
    assert named == own | {"task": "cartpole-swingup", "engine": "auto"}
    assert (own["agent"], own["action_repeat"], own["gamma"]) == ("svg", 2, 0.98)


@pytest.mark.parametrize(
    ("seconds", "time_limit", "repeat", "gamma"),
    [(0.01, 10, 4, 0.98), (0.05, 50, 1, 0.98), (0.01, 0.5, 1, 0.995), (0.005, np.inf, 4, 0.99)],
)
def test_actions_last_and_rewards_count_for_a_time(seconds, time_limit, repeat, gamma):
    found = chosen(timed(seconds, time_limit))
    assert (found["action_repeat"], found["gamma"]) == (repeat, gamma)


@pytest.mark.parametrize("steps", [2e3, 2e4, 1e5, 1e6, 1e9])
def test_a_run_of_any_length_spends_most_of_it_learning(steps):
    found = chosen(ENV, steps=steps)
    assert found["warmup_steps"] < steps / 5
    assert found["warmup_steps"] < found["buffer_size"] <= 200_000


def test_an_environment_with_wrappers_gets_no_more():
    for wrap, repeat in [(wrappers.repeat_action, 2), (wrappers.stack_observations, 1)]:
        found = chosen(wrap(timed(0.01), 2))
        assert (found["action_repeat"], found["steps"]) == (1, 2500 * 128 * 32 * repeat)


def test_the_recipe_fits_itself_around_what_is_given():
    assert chosen(ENV, buffer_size=10_000)["warmup_steps"] == 10_000
    assert chosen(ENV, steps=1e5, warmup_steps=50_000)["buffer_size"] == 50_000
    wide = chosen(ENV, num_envs=4096)
    assert (wide["steps"], wide["buffer_size"]) == (2500 * 4096 * 32, 16 * 4096 * 32)
    assert chosen(ENV, num_envs=256, steps=1e6)["num_steps"] == 4


def test_the_default_agent_can_do_the_task_and_has_the_settings():
    class Gears(Reach):
        def action_spec(self, physics):
            return specs.DiscreteArray(3)

    assert chosen(ENV, networks.MLP(), batch_size=64)["agent"] == "svg"
    assert chosen(ENV, target_rate=0.1)["agent"] == "sac"
    assert chosen(ENV, gae_lambda=0.9)["agent"] == "ppo"
    assert chosen(ENV, networks.GRU())["agent"] == chosen(ENV, critic="gru")["agent"] == "ppo"
    assert chosen(ENV.replace(task=Gears()))["agent"] == "ppo"


@pytest.mark.usefixtures("optimised")
def test_a_task_of_the_users_own_is_solved_by_default():
    run = jaxrl.train(ENV, steps=30_000)
    # At full speed, it takes five steps to arrive.
    best = -np.sum(np.array([0.8, 0.6, 0.4, 0.2]) ** 2)
    found = jaxrl.evaluate(ENV, run.policy, jax.random.key(1), 2)["returns"]
    np.testing.assert_allclose(found, best, rtol=0.03)


def test_the_best_policy_is_kept_beside_the_last_also_across_a_resume(tmp_path):
    def kept():
        return [jaxrl.load_policy(tmp_path / x, Constant()).loc for x in ("best_policy", "policy")]

    assert return_at(1.5) > max(map(return_at, (0.5, 1, 2)))
    run = jaxrl.train(ENV, tmp_path, Drift, 80)
    assert (run.best["steps"], run.best_policy.loc, kept()) == (60, 1.5, [1.5, 2])
    for steps, lost in [(90, "best_policy"), (100, "snapshots")]:
        shutil.rmtree(tmp_path / lost)
        run = jaxrl.train(ENV, tmp_path, Drift, steps, resume=True)
        assert (run.best_policy.loc, kept()) == (1.5, [1.5, steps / 40])
    jaxrl.train(ENV, tmp_path, Drift, 20, overwrite=True)
    assert kept() == [0.5, 0.5]


def test_a_run_that_kept_no_best_policy_leaves_the_users_alone(tmp_path):
    run = jaxrl.train(ENV, tmp_path, Drift, 80)
    saved = saved_run.read(tmp_path / "checkpoint.npz")._replace(best_steps=None)
    saved_run.write(tmp_path / "checkpoint.npz", saved, run.state)
    with pytest.raises(FileExistsError, match="best_policy, which it did not write"):
        jaxrl.train(ENV, tmp_path, Drift, resume=True)

    for lost in ("best_policy", "snapshots/0000000060"):
        shutil.rmtree(tmp_path / lost)
    run = jaxrl.train(ENV, tmp_path, Drift, resume=True)
    assert (run.best["steps"], run.best_policy.loc) == (40, 1)
