"""`jaxrl.train`, with environments and a learner that are the user's own."""

import os
import signal
import threading
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import struct

import jaxrl
from jaxrl.agents import PPO, Agent
from tests.multi_agent.games import Signs
from tests.toys import Constant, Point, Reach, assert_trees_equal

ENV = jaxrl.Environment(Point(), Reach(limit=2.0), time_limit=1.0)
START = jnp.zeros(())


class Drifting(struct.PyTreeNode):
    policy: Constant
    twin: jax.Array
    key: jax.Array


class Drift(Agent):
    """Adds its learning rate to the action at each iteration."""

    learning_rate: float = 1
    num_envs: int = struct.field(pytree_node=False, default=2)
    num_steps: int = struct.field(pytree_node=False, default=5)

    presets: ClassVar = {"*": {"steps": 40, "eval_every": 20, "learning_rate": 0.25}}

    def init(self, env, key):
        return Drifting(Constant(START), START, key)  # one array twice, and not its own

    def step(self, env, state):
        key, next_key = jax.random.split(state.key)
        policy = state.policy.replace(loc=state.policy.loc + self.learning_rate)
        first, _ = env.reset(key)
        metrics = {"loss": 1 / (3 - policy.loc), "draw": jax.random.uniform(key)}
        return state.replace(policy=policy, key=next_key), metrics | {"steps": first.step_count}


def return_at(speed):
    return -np.sum((0.1 * speed * np.arange(1, 11) - 1) ** 2)


def test_a_class_takes_its_presets_and_nothing_is_written_or_printed(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    seen = []
    run = jaxrl.train(ENV, agent=Drift, callback=seen.append)
    assert [float(x.policy.loc) for x in seen] == [0, 0.25, 0.5, 0.75, 1]
    assert (run.steps, run.total_steps, float(START)) == (40, 40, 0)
    assert list(run.metrics["steps"]) == [10, 20, 30, 40]
    assert list(run.metrics["agent/steps"]) == [0] * 4
    expected = [np.nan, return_at(0.5), np.nan, return_at(1)]
    np.testing.assert_allclose(run.metrics["eval_return"], expected, 1e-5)
    assert (os.listdir(), *capfd.readouterr()) == ([], "", "")


@pytest.mark.parametrize(
    ("options", "action"),
    [
        ({"agent": Drift(learning_rate=0.125)}, 0.5),
        ({"agent": Drift(), "learning_rate": 0.5, "steps": 15}, 1),
        ({"agent": Drift, "anneal": True}, 0.25 * (1 + 0.75 + 0.5 + 0.25)),
        ({"agent": Drift, "action_repeat": 2}, 0.5),
    ],
)
def test_settings_have_their_effect(options, action):
    run = jaxrl.train(ENV, **options)
    assert run.policy.loc == action
    assert run.policy.wrappers == run.env.wrappers
    assert run.metrics["eval_return"].iloc[-1] == pytest.approx(return_at(action), 1e-5)


def test_a_learners_recipe_sees_the_task_and_yields_to_its_presets_and_the_user():
    class Sized(Drift):
        def recipe(self, env, given):
            return {
                "num_steps": env.step_limit,
                "num_envs": given["steps"] // 20,
                "learning_rate": 9.0,
            }

    agent = jaxrl.train(ENV, agent=Sized, steps=60).agent
    assert (agent.num_steps, agent.num_envs, agent.learning_rate) == (10, 3, 0.25)
    assert jaxrl.train(ENV, agent=Sized, steps=60, num_envs=6).agent.num_envs == 6


def test_ctrl_c_saves_and_the_run_resumes_to_the_same_bits(tmp_path):
    whole = jaxrl.train(ENV, agent=Drift, seed=3)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt, match="Saved at step 10"):
        jaxrl.train(
            ENV,
            tmp_path,
            Drift,
            seed=3,
            callback=lambda run: run.steps and signal.raise_signal(signal.SIGINT),
        )
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler

    run = jaxrl.train(ENV, tmp_path, Drift, resume=True)
    pd.testing.assert_frame_equal(*(x.metrics.drop(columns="seconds") for x in (run, whole)))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "metrics.csv"), run.metrics)
    assert_trees_equal(jaxrl.load_policy(tmp_path / "policy", Constant()), whole.policy)
    assert jaxrl.train(ENV, tmp_path, Drift, 50, resume=True).policy.loc == 1.25


def test_a_run_resumes_only_with_what_it_began_with(tmp_path):
    thread = threading.Thread(target=jaxrl.train, args=(ENV, tmp_path, Drift(learning_rate=0.5)))
    thread.start()
    thread.join()
    same = {"task": ENV, "agent": Drift(learning_rate=0.5)}
    for changes, message in [
        ({"task": None}, "environment of your own"),
        ({"task": "cartpole-balance"}, "has task None"),
        ({"task": ENV.replace(task=Reach(goal=3.0, limit=2.0))}, "env.task.goal 1, and"),
        ({"task": ENV.replace(time_limit=2)}, "time_limit=1.0"),
        ({"agent": None}, "is of a Drift"),
        ({"agent": Drift()}, "has learning_rate 0.5"),
        ({"agent": PPO}, "has agent Drift"),
        ({"seed": 1}, "has seed 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxrl.train(out=tmp_path, resume=True, **same | changes)
    with pytest.raises(FileExistsError, match="resume=True"):
        jaxrl.train(out=tmp_path, **same)
    assert jaxrl.train(out=tmp_path, resume=True, **same).policy.loc == 2


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(FloatingPointError, match="not finite at step 30"):
        jaxrl.train(ENV, agent=Drift())


def test_any_object_with_an_environments_methods_will_do():
    class Plain:
        reset, step, action_spec = ENV.reset, ENV.step, ENV.action_spec

    run = jaxrl.train(Plain(), agent=Drift)
    assert run.metrics["eval_return"].iloc[-1] == pytest.approx(return_at(1), 1e-5)


def test_ppo_learns_an_environment_of_your_own():
    sizes = {"num_envs": 32, "num_steps": 10, "num_minibatches": 2, "hidden_sizes": (16,)}
    run = jaxrl.train(ENV, steps=32_000, learning_rate=1e-2, **sizes)
    assert run.metrics["eval_return"].iloc[-1] > -1.5  # the best is -1.2, and standing still -10


@pytest.mark.slow
def test_a_team_trains_in_an_environment_of_your_own(tmp_path):
    sizes = {"num_envs": 4, "num_steps": 5, "num_minibatches": 1, "hidden_sizes": (4,)}
    jaxrl.train(Signs(), tmp_path, steps=40, **sizes)
    run = jaxrl.train(Signs(), tmp_path, steps=60, resume=True)
    assert (run.settings["agent"], len(run.metrics)) == ("mappo", 3)
    assert set(jaxrl.load_policy(tmp_path / "policy").policies) == set(map(str, Signs().agents))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"task": None}, ValueError, "Name a task"),
        ({"task": 5}, TypeError, "must be an environment"),
        ({"agent": print}, TypeError, "must be a name or"),
        ({"lerning_rate": 1}, ValueError, "Did you mean 'learning_rate'"),
        ({"engine": "fused"}, ValueError, "given by name"),
        ({"steps": -1}, ValueError, "steps must be above 0"),
        ({"agent": PPO(gamma=1.5)}, ValueError, "gamma must be between"),
        ({"out": None, "resume": True}, ValueError, "needs `out`"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, options, kind, message):
    with pytest.raises(kind, match=message):
        jaxrl.train(**{"task": ENV, "out": tmp_path / "run", "agent": Drift} | options)
    assert not list(tmp_path.iterdir())
