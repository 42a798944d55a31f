import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl import ope


def test_an_estimate_that_is_not_finite_ranks_last():
    assert ope.rank([1.0, np.nan, 3.0, np.inf, -2.0]).tolist() == [2, 0, 4, 1, 3]


def test_spearman_with_ties_against_scipy():
    estimates, truths = np.random.default_rng(0).integers(0, 5, (2, 20, 8))
    ours = jax.vmap(ope.score_ranking)(estimates, truths)["spearman"]
    theirs = [stats.spearmanr(*pair).statistic for pair in zip(estimates, truths, strict=True)]
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_regret_and_error():
    estimates, truths = [9.0, 8.0, 1.0, 2.0], [4.0, 7.0, 10.0, 0.0]
    scores = ope.score_ranking(estimates, truths)
    assert [scores[x] for x in ("regret", "normalized_regret", "absolute_error")] == pytest.approx(
        [6, 0.6, 17 / 4]
    )
    assert [ope.score_ranking(estimates, truths, k)["regret"] for k in (2, 3, 4)] == [3, 3, 0]
    assert ope.score_ranking([0.0, 0.0], [5.0, 1.0])["regret"] == 4
    with pytest.raises(ValueError, match="k must be"):
        ope.score_ranking(estimates, truths, k=5)
    with pytest.raises(ValueError, match="4 estimates"):
        ope.score_ranking(estimates, truths[:3])
