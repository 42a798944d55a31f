"""The estimate that a weighted sum gives, with its interval and any reasons not to trust it."""

import jax
import jax.numpy as jnp

from jaxrl.ope import intervals, trust
from jaxrl.ope.staging import stage
from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.trust import Reason
from jaxrl.ope.weighted_sum import WeightedSum
from jaxrl.ope.weights import LARGEST_LOG

_SIGNIFICANT = 4.0  # standard errors
_NEGLIGIBLE = 0.01  # of an episode's weight


def estimate(
    terms: WeightedSum, logs: Trajectories, key: jax.Array, confidence: float, num_resamples: int
) -> dict[str, jax.Array]:
    """`v_target` and the other results of `terms`. `logs` has their weights."""
    terms, logs = terms.replace(faults={}), logs.bare()  # so that estimators share what is compiled
    results = moments(terms, logs) | _judge(logs)
    if num_resamples:
        draws, results["v_behavior_resamples"] = intervals.draw(logs, key, num_resamples)
        results |= intervals.of_sum(terms, results["v_target"], logs, draws, confidence)
    return results


@stage()
def moments(terms: WeightedSum, logs: Trajectories) -> dict[str, jax.Array]:
    """`v_target`, and its deviation over the episodes."""
    sums = terms.baseline + terms.products(terms.log_means(logs))
    mean, deviation = logs.episodes.moments_of_sums(sums)
    return {"v_target": mean, "v_target_std": deviation}


@stage()
def _judge(logs: Trajectories) -> dict[str, jax.Array]:
    logs = jax.lax.stop_gradient(logs)
    cover = logs.cover
    assert cover is not None
    trials, steps = logs.episodes.trials()[1], len(logs.rewards) / logs.episodes.count
    # A ratio's error compounds over the steps.
    margin = jnp.maximum(_SIGNIFICANT * cover.ratio_error, _NEGLIGIBLE / steps)
    weight_margin = jnp.maximum(_SIGNIFICANT * cover.weight_error, _NEGLIGIBLE)
    is_short = (cover.mean_ratio < 1 - margin) | (cover.mean_weight < 1 - weight_margin)
    is_thin = ~(
        cover.ess >= jnp.where(trials < trust.LEAST_ESS, trials / 2, trust.LEAST_ESS) - 0.01
    )
    # In rewards of the largest size, each with the weight of one effective episode.
    sizes = jnp.abs(logs.rewards)
    earned = jnp.sum(
        sizes * jnp.exp(jnp.minimum(logs.log_weights, LARGEST_LOG)),
        where=logs.log_discounts > -jnp.inf,
    )
    earned *= cover.ess / logs.episodes.count / sizes.max()
    is_untried = cover.untried * steps > _NEGLIGIBLE
    is_beyond = jnp.any(logs.censoring.is_cut & (logs.episodes.step == logs.episodes.step.max()))
    conditions = {
        Reason.BEYOND_LOGS: is_beyond,
        Reason.FEW_EPISODES: trials < trust.LEAST_ESS,
        Reason.LOW_ESS: is_thin,
        Reason.UNTRIED_ACTIONS: is_untried,
        Reason.MISSING_WEIGHT: is_short & ~(is_thin | is_untried | is_beyond | cover.are_points),
        Reason.EXCESS_WEIGHT: (cover.mean_ratio > 1 + margin) & ~cover.are_points,
        Reason.DETERMINISTIC_LOGS: cover.are_points,
        Reason.NO_REWARDS: (earned < 0.1) & ~is_thin,
    }
    figures = {"ess": cover.ess, "mean_ratio": cover.mean_ratio, "mean_weight": cover.mean_weight}
    return figures | {"reasons": trust.reasons(conditions)}
