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
ON_NATIVE = [x for x in suite.ALL_TASKS if x[0] == "dog" or x == ("quadruped", "escape")]
load = functools.cache(suite.load)


def case(*values, quick, slow=False):
    tier = pytest.mark.slow if slow else pytest.mark.exhaustive
    return pytest.param(*values, marks=() if quick else tier)


def every_task(quick, slow=()):
    """Parametrises a test by `domain` and `task`. Those in neither list are exhaustive."""
    assert set(quick) <= set(suite.ALL_TASKS)
    cases = [case(*task, quick=task in quick, slow=task in slow) for task in suite.ALL_TASKS]
    return pytest.mark.parametrize(("domain", "task"), cases)
