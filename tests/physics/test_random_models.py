"""What `auto` fuses, against C MuJoCo. A feature is verified by being in one of these models."""

import jax
import numpy as np
import pytest

from jaxrl import MujocoPhysics
from jaxrl.physics import features
from tests.physics import random_models
from tests.physics.oracle import step_errors


def seeds(quick, slow=()):
    marks = dict.fromkeys(quick, ()) | dict.fromkeys(slow, pytest.mark.slow)
    return [
        pytest.param(x, marks=marks.get(x, pytest.mark.exhaustive)) for x in random_models.SEEDS
    ]


def errors(seed):
    model = random_models.model(seed)
    return step_errors(MujocoPhysics.from_model(model, "fused"), model, random_models.states(model))


def test_the_verified_features_are_those_of_the_models():
    assert random_models.covered() == features.VERIFIED


@pytest.mark.parametrize("seed", seeds(quick=[], slow=[0, 1, 2, 3, 8, 9, 15]))
def test_every_step_in_float64(seed):
    with jax.enable_x64():
        assert {name: x.max() for name, x in errors(seed).items() if not x.max() < 1e-4} == {}


@pytest.mark.parametrize("seed", seeds(quick=[6]))
def test_float32_is_within_the_bounds_of_the_suite(seed):
    worst = np.max(list(errors(seed).values()), axis=0)
    assert np.median(worst) < 1e-4
    assert worst.max() < 1e-2
