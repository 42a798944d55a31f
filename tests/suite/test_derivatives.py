"""Derivatives of `env.step` on the default engine, against dm_control's finite differences."""

import re
import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import parity
from jaxrl import suite

NUDGE = 1e-6


def outputs(timestep, numpy):
    parts = [*timestep.observation.values(), timestep.reward]
    return numpy.concatenate([numpy.ravel(part) for part in parts])


def slopes(theirs, point, nudge):
    """The Jacobian of a step with respect to (qpos, qvel, action), in float64."""
    sizes = np.cumsum([theirs.physics.model.nq, theirs.physics.model.nv])
    theirs.physics.model.opt.tolerance = 1e-14

    def step(x):
        theirs.reset()
        with theirs.physics.reset_context():
            theirs.physics.set_state(x[: sizes[1]])
        return outputs(theirs.step(x[sizes[1] :]), np)

    nudges = nudge * np.eye(len(point))
    return np.array([step(point + h) - step(point - h) for h in nudges]).T / (2 * nudge)


@pytest.mark.parametrize(
    ("domain", "task"),
    [
        ("pendulum", "swingup"),
        pytest.param("cartpole", "swingup", marks=pytest.mark.slow),
        pytest.param("walker", "walk", marks=pytest.mark.slow),
        pytest.param("finger", "spin", marks=pytest.mark.exhaustive),
    ],
)
def test_both_modes_match_finite_differences(domain, task):
    env, theirs = suite.load(domain, task), parity.load_reference(domain, task)
    record = parity.record(domain, task, episodes=1, stride=40)
    points = np.hstack([record["qpos"], record["qvel"], 0.9 * record["action"]]).astype(np.float32)
    start, _ = env.reset(jax.random.key(0))
    sizes = np.cumsum([env.physics.model.nq, env.physics.model.nv])

    def step(x):
        qpos, qvel, action = jnp.split(x, sizes)
        state = start.replace(physics=start.physics.with_data(qpos=qpos, qvel=qvel))
        return outputs(env.step(state, action)[1], jnp)

    forward, reverse = (jax.jit(jax.vmap(mode(step)))(points) for mode in (jax.jacfwd, jax.jacrev))
    smooth = contacts = 0
    for point, *actual in zip(points.astype(float), forward, reverse, strict=True):
        expected, coarser = (slopes(theirs, point, nudge) for nudge in (NUDGE, 10 * NUDGE))
        scale = 1 + np.abs(expected).max(axis=1, keepdims=True)
        if np.abs((expected - coarser) / scale).max() > 1e-4:  # a contact is about to change
            continue
        smooth, contacts = smooth + 1, contacts + (theirs.physics.data.ncon > 0)
        for jacobian in actual:
            np.testing.assert_allclose(jacobian / scale, expected / scale, atol=2e-3)
    assert smooth >= 0.7 * len(points)
    assert domain != "walker" or contacts >= 10


@pytest.mark.slow
def test_a_gradient_through_an_episode_and_its_reset_with_respect_to_the_model():
    def total(engine, damping, actions):
        env = suite.load("pendulum", "swingup", engine, time_limit=0.2)
        env = env.replace(physics=env.physics.with_model(dof_damping=damping))
        state, _ = env.reset(jax.random.key(1))
        return jax.lax.scan(env.step, state, actions)[1].observation["velocity"].sum()

    actions = np.linspace(-0.9, 0.9, 25)[:, None]
    by_damping, by_actions = jax.grad(total, (1, 2))("auto", 0.1, actions)
    for slope, h, k in ((by_damping, 1e-2, 0), (by_actions.sum(), 0, 1e-2)):
        ahead, behind = (total("native", 0.1 + s * h, actions + s * k) for s in (1, -1))
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-2, rtol=2e-3)
    assert by_actions[10] == 0  # the step that resets


@pytest.mark.slow
def test_the_example_swings_the_pole_up(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example"])
    example = Path(__file__).parents[2] / "examples/swing_up_by_gradient.py"
    runpy.run_path(str(example), run_name="__main__")
    first, last, angle = map(float, re.findall(r"\d+\.\d", capsys.readouterr().out))
    assert first < 40 < 100 < last
    assert angle < 15


@pytest.mark.slow
def test_second_derivatives():
    env = suite.load("cartpole", "swingup")
    state, _ = env.reset(jax.random.key(0))
    state = state.replace(physics=state.physics.with_data(qpos=[0, 1]))
    slope = jax.jit(jax.grad(lambda action: env.step(state, action)[1].reward))
    expected = (slope(0.51) - slope(0.49)) / 0.02
    np.testing.assert_allclose(jax.jacfwd(slope)(0.5), expected, rtol=1e-2)
