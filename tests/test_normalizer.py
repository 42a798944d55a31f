import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl._core import trees
from jaxrl.policies.normalizer import Normalizer
from jaxrl.preprocessors import Standardize
from tests.test_checkpoint import make_policy


def shown(rows, parts=5):
    normalizer = Normalizer.create(rows.shape[1:])
    for part in np.split(rows.astype(np.float32), parts):
        normalizer = normalizer.update(jnp.asarray(part), jnp.ones(len(part), bool))
    return normalizer


@pytest.mark.parametrize("constant", [0.0, 0.05, 9.81, -1234.5])
def test_an_observation_that_was_constant_cannot_move_the_action(constant):
    rows = np.random.default_rng(0).normal(size=(1000, 3))
    rows[:, 2] = constant
    policy = make_policy().replace(normalizer=shown(rows))

    def act(height):
        return policy.distribution({"speed": jnp.array([0.1, -0.2]), "height": height}).mode()

    for change in (0.001, -0.001, 100.0):
        np.testing.assert_array_equal(act(constant + change), act(constant))


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e4])
def test_one_that_varied_is_standardised_and_clipped(scale):
    rows = scale * np.random.default_rng(0).normal(3, size=(1000, 1))
    x = scale * np.array([-30.0, 0.0, 4.0, 30.0])
    expected = np.clip((x - rows.mean()) / rows.std(), -10, 10)
    np.testing.assert_allclose(jax.vmap(shown(rows).standardize)(x[:, None])[:, 0], expected, 0.01)


def test_a_stored_variance_that_is_only_rounding_changes_nothing_that_was_trained():
    mean, variance = np.float32(0.05) + np.float32(7.5e-9), np.float32(8.8e-17)
    stored = Normalizer(jnp.asarray(mean), jnp.asarray(variance), jnp.asarray(1e6))
    assert stored.standardize(0.05) == pytest.approx((np.float32(0.05) - mean) / 1e-4)
    assert abs(stored.standardize(0.051)) < 1e-3


def test_a_constant_has_a_finite_gradient():
    gradient = jax.grad(lambda x: x.standardize(jnp.ones(1)).sum())(shown(np.zeros((5, 1))))
    assert trees.all_finite(gradient)


def test_standardize_only_centres_a_column_that_differs_by_rounding():
    fitted = Standardize.fit({"x": np.array([0.3, 0.1 + 0.2]), "time": np.array([1e9, 1e9 + 2])})
    assert fitted.std == {"x": 1, "time": 1}
    assert Standardize.fit({"x": np.array([0, 2e-20])}).std == {"x": 1e-20}
