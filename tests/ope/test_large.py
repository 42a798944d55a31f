"""Above 4,096 rows, shortcuts skip the sort and shrink the tables. Each has a way out."""

import jax
import numpy as np
import pytest

from jaxrl import SampleBatch, ope
from jaxrl.ope import segments
from tests.logs.samples import take
from tests.ope.test_importance import by_loop, estimate, logs
from tests.toys import Constant

ROWS = 6000
LENGTHS = {
    "usual": [20, 100] * 50,
    "many episodes": [1, 2, 3] * 1000,
    "long episodes": [3500, 2000, 500],
}


def orders(columns):
    rng = np.random.default_rng(0)
    yield np.arange(ROWS)  # whole episodes, in no order
    yield np.lexsort((columns["t"], columns["eps_id"]))
    yield rng.permutation(np.arange(ROWS).reshape(-1, 250)).ravel()  # in fragments
    yield rng.permutation(ROWS)


@pytest.mark.parametrize("lengths", LENGTHS)
def test_any_lengths_in_any_order(lengths):
    columns = logs(LENGTHS[lengths])
    expected = by_loop(columns, 1.01, 0.99, weighted=True)
    for order in orders(columns):
        actual = estimate(ope.WeightedImportanceSampling, take(columns, order), 1.01, 0.99)
        assert actual == pytest.approx(expected, rel=1e-3)


def test_a_repeated_row_is_found_in_any_order():
    columns = logs(LENGTHS["usual"])
    columns["t"][19] = 18
    for order in orders(columns):
        with pytest.raises(ValueError, match="repeats the eps_id and t"):
            estimate(ope.WeightedImportanceSampling, take(columns, order), 1.01, 0.99)


@pytest.mark.slow
def test_the_gradient_over_a_stack_of_logs():
    def value(loc, batch):
        return ope.WeightedImportanceSampling(Constant(loc), 0.99).estimate(batch)["v_target"]

    each = [logs(lengths) for lengths in LENGTHS.values()]
    stack = jax.tree.map(lambda *x: np.stack(x), *map(SampleBatch, each))
    slopes = jax.jit(jax.vmap(jax.grad(value), (None, 0)))(1.01, stack)
    for slope, columns in zip(slopes, each, strict=True):
        low, high = (by_loop(columns, 1.01 + x, 0.99, True)["v_target"] for x in (-1e-5, 1e-5))
        assert slope == pytest.approx((high - low) / 2e-5, rel=0.01)


def test_the_accelerators_running_sums(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    columns = logs()
    step, number = segments.count(columns["t"] == 0)
    np.testing.assert_array_equal([step, number], [columns["t"], np.cumsum(step == 0) - 1])
    episodes = np.split(columns["rewards"], np.flatnonzero(columns["t"] == 0))
    sums = segments.cumsum(jax.numpy.asarray(columns["rewards"]), step)
    np.testing.assert_allclose(sums, np.concatenate([x.cumsum() for x in episodes]), rtol=1e-5)


def test_a_step_with_many_rows_keeps_its_precision():
    rng = np.random.default_rng(0)
    actions = rng.integers(0, 2, 400_000)
    theirs, rewards = np.where(actions, 0.9, 0.1), rng.normal(10 + 0.1 * actions)
    rows = {"obs": actions, "actions": actions, "rewards": rewards, "t": 0 * actions}
    batch = SampleBatch(rows | {"action_prob": 0.5 + 0 * theirs, "theirs": theirs})
    estimator = ope.WeightedImportanceSampling(ope.LoggedTarget("theirs"), 1.0, num_resamples=0)
    expected = np.average(rewards, weights=theirs)
    assert estimator.estimate(batch)["v_target"] == pytest.approx(expected, abs=2e-4)
