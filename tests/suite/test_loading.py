import importlib.util

import jax
import numpy as np
import pytest
from dm_control.utils import rewards as reference

from jaxrl import suite

SIGMOIDS = [
    "gaussian",
    "hyperbolic",
    "long_tail",
    "reciprocal",
    "tanh_squared",
    "cosine",
    "linear",
    "quadratic",
]


@pytest.mark.parametrize("sigmoid", SIGMOIDS)
def test_tolerance(sigmoid):
    x = np.linspace(-4, 4, 65)
    for bounds, margin in [((0, 0), 1.5), ((-1, 0.5), 0), ((1, np.inf), 2), ((-np.inf, 0), 0.5)]:
        for value in (0.1, 0.6, *[0] * (sigmoid in SIGMOIDS[5:])):
            args = x, bounds, margin, sigmoid, value
            np.testing.assert_allclose(
                suite.tolerance(*args), reference.tolerance(*args), atol=1e-6
            )


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": (1, 0)},
        {"margin": -1},
        {"sigmoid": "round"},
        {"value_at_margin": 0},
        {"value_at_margin": 1},
    ],
)
def test_tolerance_refuses_what_dm_control_refuses(options):
    for tolerance in (reference.tolerance, suite.tolerance):
        with pytest.raises(ValueError, match=r"bound|margin|sigmoid|value_at"):
            tolerance(0.5, **{"margin": 1} | options)


def test_loading_twice_shares_compiled_code():
    first, second = (suite.load("walker", "walk", "native") for _ in range(2))
    assert jax.tree.structure(first) == jax.tree.structure(second)


def test_options_reach_the_environment():
    assert suite.load("walker", "walk", "native", n_sub_steps=2).control_timestep() == 0.005
    with pytest.raises(TypeError, match="time_limt"):
        suite.load("walker", "walk", "native", time_limt=1)


def test_mistyped_names_get_suggestions():
    with pytest.raises(ValueError, match="Did you mean 'walker'"):
        suite.load("waker", "walk")
    with pytest.raises(ValueError, match="Did you mean 'swingup'"):
        suite.load("cartpole", "swing_up")


def test_missing_models_name_the_command_that_installs_them(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(FileNotFoundError, match=r"pip install --no-deps .*dm-control"):
        suite.load("walker", "walk")
