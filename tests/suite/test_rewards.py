"""Rewards against dm_control's, in states that random episodes seldom reach."""

import jax
import mujoco
import numpy as np
import pytest

from benchmarks import parity
from tests.suite.cases import CLASSICS, every_task, load
from tests.suite.goals import GOALS

QUICK = [
    *CLASSICS,
    ("ball_in_cup", "catch"),
    ("cartpole", "swingup_sparse"),
    ("manipulator", "insert_peg"),
]


def around_the_goal(domain, task):
    """dm_control's states and rewards, from very near the goal to far from it."""
    theirs, rng, rows = parity.load_reference(domain, task), np.random.default_rng(0), []
    physics, drawn = theirs.physics, parity.drawn_fields(theirs)
    farthest = 0.1 if domain == "dog" else 5  # a tangled dog has more contacts than it has room for
    for i, size in enumerate(np.geomspace(1e-4, farthest, 300)):
        if i % 20 == 0:
            theirs.reset()
        physics.reset()
        GOALS[domain](physics, task, rng)
        state = parity.snapshot(theirs, drawn) | {"ctrl": physics.data.ctrl}
        for name in ("qpos", "qvel", "ctrl"):
            state[name] = state[name] + size * rng.normal(size=state[name].shape)
        parity.impose(theirs, state)
        mujoco.mj_forward(physics.model.ptr, physics.data.ptr)
        observation = theirs.task.get_observation(physics)
        rows.append((state, dict(observation, reward=theirs.task.get_reward(physics))))
    return map(parity.stack, zip(*rows, strict=True))


@every_task(quick=QUICK)
def test_rewards_and_observations_from_poor_to_excellent(domain, task):
    env, (states, expected) = load(domain, task, "native"), around_the_goal(domain, task)
    assert expected["reward"].min() < 0.1 < 0.95 < expected["reward"].max()

    def outputs(state):
        physics = parity.restore(env.physics, state).set_control(state["ctrl"]).forward()
        return dict(env.task.get_observation(physics), reward=env.task.get_reward(physics))

    actual = jax.jit(jax.vmap(outputs))(states)
    np.testing.assert_allclose(actual["reward"], expected["reward"], atol=1e-4)
    errors = parity.worst_error(actual, expected)
    assert parity.passes("native", errors), errors.max()


@pytest.mark.parametrize("task", [("pendulum", "swingup"), ("cartpole", "balance_sparse")])
def test_rounding_does_not_cost_an_upright_pole_its_reward(task):
    env = load(*task)
    poses = np.outer(np.linspace(-1e-3, 1e-3, 5000), np.ones(env.physics.model.nq))
    reward = jax.vmap(lambda q: env.task.get_reward(env.physics.with_data(qpos=q).after_reset()))
    assert (reward(poses) == 1).all()
