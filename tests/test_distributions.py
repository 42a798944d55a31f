import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from jaxrl.distributions import Categorical, Normal, SquashedNormal
from jaxrl.policies.normalizer import Normalizer
from tests.toys import keys

LOC, SCALE = np.array([0.3, -1.0]), np.array([0.5, 0.8])
LOW, HIGH = np.array([-30.0, 1.0]), np.array([30.0, 2.0])


def samples(distribution, count=20_000):
    return np.asarray(jax.vmap(distribution.sample)(keys(count)))


def test_categorical():
    logits = np.array([0.0, 1.0, -np.inf, 2.0])
    distribution, probabilities = Categorical(logits), special.softmax(logits)
    actual = np.exp(jax.vmap(distribution.log_prob)(np.arange(-1, 5)))
    np.testing.assert_allclose(actual, [0, *probabilities, 0], rtol=1e-5)
    np.testing.assert_allclose(
        np.bincount(samples(distribution)) / 20_000, probabilities, atol=0.01
    )
    assert distribution.entropy() == pytest.approx(stats.entropy(probabilities), rel=1e-5)
    assert distribution.mode() == 3


def test_normal():
    distribution, oracle = Normal(LOC, SCALE), stats.multivariate_normal(LOC, np.diag(SCALE**2))
    assert distribution.log_prob(np.ones(2)) == pytest.approx(oracle.logpdf([1, 1]), rel=1e-5)
    assert distribution.entropy() == pytest.approx(oracle.entropy(), rel=1e-5)
    assert stats.kstest(((samples(distribution) - LOC) / SCALE).ravel(), "norm").pvalue > 1e-3
    np.testing.assert_allclose(distribution.mode(), LOC)


def test_squashed_normal():
    def cdf(action):
        return stats.norm.cdf(np.arctanh(2 * (action - LOW) / (HIGH - LOW) - 1), LOC, SCALE)

    distribution, action = SquashedNormal(LOC, SCALE, LOW, HIGH), np.array([12.0, 1.2])
    density = np.prod((cdf(action + 1e-6) - cdf(action - 1e-6)) / 2e-6)
    drawn = samples(distribution)
    assert distribution.log_prob(action) == pytest.approx(np.log(density), rel=1e-4)
    assert stats.kstest(cdf(drawn).ravel(), "uniform").pvalue > 1e-3
    assert distribution.entropy() == pytest.approx(
        -float(jax.vmap(distribution.log_prob)(drawn).mean()), abs=0.02
    )
    np.testing.assert_allclose(cdf(distribution.mode()), 0.5, atol=1e-5)
    assert distribution.log_prob(np.array([31.0, 1.5])) == -np.inf


def test_a_saturated_density_is_finite_and_still_integrates_to_one():
    distribution = SquashedNormal(5.0, 2.0, -1.0, 1.0)
    grid = np.concatenate([np.tanh(np.linspace(-4.95, 4.96, 5000)), [1.0]])
    assert integrate.trapezoid(
        np.exp(jax.vmap(distribution.log_prob)(grid)), grid
    ) == pytest.approx(1, abs=0.01)
    gradient = jax.grad(lambda d: d.log_prob(1.0) + d.log_prob(-1.0))(distribution)
    assert np.isfinite([gradient.loc, gradient.scale]).all()


def test_importance_ratios_average_one_where_samples_saturate():
    behaviour, target = SquashedNormal(8.0, 2.0, -1.0, 1.0), SquashedNormal(7.0, 2.0, -1.0, 1.0)
    ratio = jax.vmap(lambda a: jnp.exp(target.log_prob(a) - behaviour.log_prob(a)))
    assert ratio(samples(behaviour)).mean() == pytest.approx(1, abs=0.01)


def test_a_batch_of_actions_is_refused():
    with pytest.raises(ValueError, match="one action"):
        Normal(LOC, SCALE).log_prob(np.zeros((5, 2)))


def test_the_normalizer_has_the_moments_of_its_valid_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(5, 3, (3, 50, 2)) * np.array([1, 2, 3])[:, None, None]
    valid = (rng.random((3, 50)) < 0.7) & np.array([False, True, True])[:, None]
    normalizer = Normalizer.create((2,))
    for part, mask in zip(np.where(valid[..., None], rows, np.nan), valid, strict=True):
        normalizer = normalizer.update(jnp.asarray(part), jnp.asarray(mask))
    np.testing.assert_allclose(normalizer.mean, rows[valid].mean(0), rtol=1e-5)
    np.testing.assert_allclose(normalizer.variance, rows[valid].var(0), rtol=1e-5)
