"""The tasks that the comparisons with dm_control run over."""

import functools

import pytest

from jaxrl import suite

CLASSICS = [
    ("pendulum", "swingup"),
    ("cartpole", "swingup"),
    ("cheetah", "run"),
    ("walker", "walk"),
    ("humanoid", "walk"),
]
NATIVE_DOMAINS = ["dog", "humanoid", "humanoid_CMU", "manipulator", "quadruped", "stacker"]
load = functools.cache(suite.load)


def case(*values, quick):
    return pytest.param(*values, marks=() if quick else pytest.mark.exhaustive)


def every_task(quick):
    """Parametrises a test by `domain` and `task`. All but those in `quick` are exhaustive."""
    assert set(quick) <= set(suite.ALL_TASKS)
    cases = [case(*task, quick=task in quick) for task in suite.ALL_TASKS]
    return pytest.mark.parametrize(("domain", "task"), cases)
