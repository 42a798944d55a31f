"""One control step against dm_control's, from states along its episodes."""

import functools

import numpy as np
import pytest

from benchmarks import parity
from jaxrl import suite
from tests.suite.cases import CLASSICS, case, load

QUICK = {
    "native": [*CLASSICS, ("manipulator", "insert_peg"), ("quadruped", "escape")],
    "fused": [*CLASSICS[:4], ("reacher", "hard"), ("finger", "turn_hard"), ("hopper", "hop")],
    "mjx": [("cartpole", "swingup"), ("walker", "walk")],
}
# Models with more than 16 degrees of freedom are slow to compile, so each gets one task, on mjx.
LARGE_DOMAINS = ["dog", "humanoid", "humanoid_CMU", "quadruped"]
LARGE_MODELS = [
    ("dog", "walk"),
    ("dog", "fetch"),
    ("humanoid", "walk"),
    ("humanoid_CMU", "walk"),
    ("quadruped", "walk"),
    ("quadruped", "escape"),
    ("quadruped", "fetch"),
    ("stacker", "stack_4"),
    ("swimmer", "swimmer15"),
]
SMALL = [x for x in suite.ALL_TASKS if x[0] not in LARGE_DOMAINS and x not in LARGE_MODELS]
TASKS = {"native": suite.ALL_TASKS, "fused": SMALL, "mjx": [*SMALL, *LARGE_MODELS]}
STEPS = [
    case(*task, engine, quick=task in QUICK[engine])
    for task in suite.ALL_TASKS
    for engine, tasks in TASKS.items()
    if task in tasks
]


@functools.lru_cache(maxsize=1)  # a task's engines come one after another
def record(domain, task):
    return parity.record(domain, task, episodes=2 if domain in ("dog", "humanoid_CMU") else 4)


@pytest.mark.parametrize(("domain", "task"), CLASSICS)
def test_the_engine_that_auto_chooses(domain, task):
    assert load(domain, task).physics.engine == ("native" if domain == "humanoid" else "fused")


@pytest.mark.parametrize(("domain", "task", "engine"), STEPS)
def test_one_control_step(domain, task, engine):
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
