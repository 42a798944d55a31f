"""Bounds on a policy's value that hold whatever it does where the logs say nothing."""

import jax
import jax.numpy as jnp

from jaxrl.ope import bootstrap
from jaxrl.ope.bootstrap import Draws
from jaxrl.ope.trajectories import Trajectories, geometric_sum
from jaxrl.ope.weights import LARGEST_LOG


def worst_case(logs: Trajectories, draws: Draws, confidence: float) -> jax.Array:
    """[2]: an interval in which any weight that the logs lack earns the least, or the most.

    The weighted excess of the rewards over their lower limit is never negative, and its mean is at
    most the target's (Bottou et al., 2013). Such a mean has a lower bound at any sample size: the
    bootstrap's, with one more episode of 0 (Gaffke, 2005). The upper end is the mirror image.
    """
    episodes, span = logs.episodes, logs.span
    weights = jnp.exp(jnp.minimum(logs.log_weights + logs.censoring.log_weights, LARGEST_LOG))
    after = jnp.maximum(span - geometric_sum(logs.gamma, episodes.step + 1), 0)  # which earn 0
    steps = jnp.exp(logs.log_discounts) + jnp.where(logs.is_end, after, 0)
    terms = jnp.stack([weights * logs.discounted_rewards, weights * steps], axis=1)
    earned, covered = draws.means(logs.balanced(terms))
    spare = draws.spare * episodes.count / episodes.trials()[1] / draws.sizes
    total = jnp.maximum(1 + spare, covered / span)
    lacking = jnp.maximum(span * total - covered, 1e-30)  # so that no limit times it is NaN
    ends = (earned[None] + logs.limits.rewards[:, None] * lacking[None]) / total[None]
    return bootstrap.quantiles(ends, confidence)
