"""One control step against dm_control's, from states along its episodes."""

import functools

import jax
import numpy as np
import pytest

from benchmarks import parity
from jaxrl import suite
from tests.suite.cases import CLASSICS, ON_NATIVE, case, load

QUICK = {
    "native": [*CLASSICS, ("manipulator", "insert_peg"), ("quadruped", "escape")],
    "fused": [*CLASSICS[:4], ("reacher", "hard")],
    "mjx": [],
}
# Compiling is slow, so of the tasks that share a model, only one runs where `auto` would not.
SMALL_MODELS = """acrobot-swingup ball_in_cup-catch cartpole-swingup cartpole-two_poles
    cartpole-three_poles cheetah-run finger-turn_hard fish-swim hopper-hop lqr-lqr_2_1 lqr-lqr_6_2
    pendulum-swingup point_mass-hard reacher-hard swimmer-swimmer6 swimmer-swimmer15 walker-walk"""
LARGE_MODELS = """humanoid-walk manipulator-bring_ball manipulator-bring_peg manipulator-insert_ball
    manipulator-insert_peg quadruped-walk quadruped-fetch stacker-stack_2"""
SMALL, LARGE = (
    [tuple(x.split("-")) for x in names.split()] for names in (SMALL_MODELS, LARGE_MODELS)
)
TASKS = {
    "native": suite.ALL_TASKS,
    "fused": [x for x in suite.ALL_TASKS if x not in ON_NATIVE],
    "mjx": [*SMALL, *LARGE, ("humanoid_CMU", "walk")],
}
SLOW = {
    "native": [],
    "fused": [
        ("finger", "turn_hard"),
        ("hopper", "hop"),
        ("humanoid", "walk"),
        ("stacker", "stack_2"),
    ],
    "mjx": [("cartpole", "swingup"), ("walker", "walk")],
}
STEPS = [
    case(*task, engine, quick=task in QUICK[engine], slow=task in SLOW[engine])
    for task in suite.ALL_TASKS
    for engine, tasks in TASKS.items()
    if task in tasks
]


@functools.lru_cache(maxsize=1)  # a task's engines come one after another
def record(domain, task):
    return parity.record(domain, task, episodes=2 if domain in ("dog", "humanoid_CMU") else 4)


@pytest.mark.parametrize(("domain", "task", "engine"), STEPS)
def test_one_control_step(domain, task, engine):
    if (task, engine) == ("swimmer15", "mjx") and jax.__version_info__ < (0, 11):
        pytest.skip("this XLA takes a quarter of an hour over so long a chain")
    errors = parity.errors(load(domain, task, engine), record(domain, task))
    assert parity.passes(engine, errors), np.percentile(errors, [50, 99, 100])


@pytest.mark.parametrize(("domain", "engine"), [("cartpole", "fused"), ("walker", "native")])
def test_without_legacy_step_and_flat(domain, engine):
    task, options = dict(CLASSICS)[domain], {"legacy_step": False, "flat_observation": True}
    expected = parity.record(domain, task, episodes=1, **options)
    assert parity.passes(
        engine, parity.errors(suite.load(domain, task, engine, **options), expected)
    )
    legacy = suite.load(domain, task, engine, flat_observation=True)
    assert domain == "cartpole" or not parity.passes(engine, parity.errors(legacy, expected))
