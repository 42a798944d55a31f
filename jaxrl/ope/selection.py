"""Chooses among policies by their estimates, and scores that choice where the truth is known."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.scipy.stats import rankdata
from jax.typing import ArrayLike

Values = ArrayLike | Sequence[ArrayLike]


def rank(estimates: Values) -> jax.Array:
    """The candidates' numbers, from the highest estimate down. Any that is not finite is last."""
    return jnp.argsort(-_usable(estimates), stable=True)


def score_ranking(estimates: Values, truths: Values, k: int = 1) -> dict[str, jax.Array]:
    """How well estimates order the candidates, and how near they are.

    Args:
      estimates: [candidates].
      truths: [candidates]: the true values.
      k: how many of the best estimates `regret` may choose from.

    Returns:
      Scalars. `spearman` is the correlation of the ranks, or NaN if either side is all ties.
      `regret` is how far the truly best of the first `k` falls short of the best of all, and
      `normalized_regret` is that over the range of the truths. `absolute_error` is a mean.
    """
    usable, truths = _usable(estimates), jnp.asarray(truths, float)
    if truths.shape != usable.shape:
        raise ValueError(f"There are {len(usable)} estimates, and truths of shape {truths.shape}.")
    if not 1 <= k <= len(truths):
        raise ValueError(f"k must be between 1 and the {len(truths)} candidates, not {k}.")
    # Ties go against the estimator, or one that says the same of all could look perfect.
    regret = truths.max() - truths[jnp.lexsort((truths, -usable))[:k]].max()
    return {
        "spearman": jnp.corrcoef(rankdata(usable), rankdata(truths))[0, 1],
        "regret": regret,
        "normalized_regret": jnp.where(regret == 0, 0, regret / jnp.ptp(truths)),
        "absolute_error": jnp.abs(jnp.asarray(estimates, float) - truths).mean(),
    }


def _usable(estimates: Values) -> jax.Array:
    values = jnp.asarray(estimates, float)
    if values.ndim != 1:
        raise ValueError(f"Give one estimate for each candidate, not the shape {values.shape}.")
    return jnp.where(jnp.isfinite(values), values, -jnp.inf)
