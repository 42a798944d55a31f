"""The suite's tasks, models and specs against the installed dm_control's."""

import jax
import numpy as np
import pytest
from dm_control import suite as reference

from benchmarks import parity
from jaxrl import suite
from jaxrl.suite import domains, terrain
from tests.suite.cases import CLASSICS, every_task, load

# dm_control reads the dog's meshes from memory, under other file names.
FILE_NAMES = {"paths", "npaths", "nbuffer", "mesh_pathadr", "skin_pathadr", "tex_pathadr"}
BUILT = [
    ("cartpole", "three_poles"),
    ("cheetah", "run"),
    ("finger", "spin"),
    ("lqr", "lqr_6_2"),
    ("manipulator", "insert_peg"),
    ("quadruped", "walk"),
    ("stacker", "stack_2"),
    ("swimmer", "swimmer6"),
]


def assert_same_fields(ours, theirs, but=()):
    for name in dir(theirs):
        if not name.startswith("_") and name not in but:
            expected = getattr(theirs, name)
            if isinstance(expected, np.ndarray | int | float | bytes):
                assert np.array_equal(getattr(ours, name), expected), name


def test_the_tasks_are_dm_controls_in_its_order():
    assert suite.ALL_TASKS == reference.ALL_TASKS


@every_task(quick=BUILT)
def test_models(domain, task):
    theirs = parity.load_reference(domain, task)
    drawn = parity.drawn_fields(theirs)  # its resets also make the task's fixed changes
    model, expected = domains.find(domain, task).build_model(), theirs.physics.model.ptr
    assert_same_fields(model, expected, but={*drawn, *FILE_NAMES})
    assert_same_fields(model.opt, expected.opt)
    for name in ("meaninertia", "meanmass", "meansize", "extent", "center"):
        np.testing.assert_allclose(getattr(model.stat, name), getattr(expected.stat, name), 1e-12)


def test_the_seed_draws_lqrs_model():
    stiffness = suite.load("lqr", "lqr_6_2", "native", seed=7).physics.model.jnt_stiffness
    same, other = (parity.load_reference("lqr", "lqr_6_2", seed).physics.model for seed in (7, 0))
    np.testing.assert_allclose(stiffness, same.jnt_stiffness, rtol=1e-6)
    assert not np.allclose(stiffness, other.jnt_stiffness, rtol=1e-2)


def test_the_same_bumps_give_the_same_terrain():
    theirs = parity.load_reference("quadruped", "escape", seed=3)
    theirs.reset()
    bumps = np.random.RandomState(3).uniform(0.15, 1, (30, 30))
    heights = jax.jit(terrain.bowl, static_argnums=1)(bumps, 201)
    np.testing.assert_allclose(heights.ravel(), theirs.physics.model.hfield_data, atol=1e-6)


def shapes(env):
    return [(name, spec.shape) for name, spec in env.observation_spec().items()]


@every_task(quick=[*CLASSICS, ("lqr", "lqr_2_1"), ("manipulator", "insert_peg")])
def test_specs(domain, task):
    env, theirs = load(domain, task, "native"), parity.load_reference(domain, task)
    assert env.control_timestep() == theirs.control_timestep()
    assert shapes(env) == shapes(theirs)
    ours, expected = env.action_spec(), theirs.action_spec()
    assert ours.shape == expected.shape
    np.testing.assert_array_equal(ours.minimum, np.float32(expected.minimum))
    np.testing.assert_array_equal(ours.maximum, np.float32(expected.maximum))


@pytest.mark.parametrize("task", [("manipulator", "insert_peg"), ("stacker", "stack_2")])
def test_an_arm_that_observes_only_itself(task):
    env = load(*task, "native")
    blind = env.replace(task=env.task.replace(fully_observable=False))
    assert shapes(blind) == shapes(reference.load(*task, {"fully_observable": False}))
