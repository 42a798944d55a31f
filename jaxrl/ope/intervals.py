"""The interval of a weighted sum, which widens from a bootstrap's as the logs say less.

A bootstrap sees only what was logged, so it is too narrow where rewards are rare, or where the
target's weight lies on episodes that the logs lack. The worst case holds regardless, but is far too
wide for good logs. So the interval starts as a bootstrap with one more episode, as good or as bad
as any in the logs. It then stretches towards the worst case, by as much as the weights give cause.
"""

import jax
import jax.numpy as jnp

from jaxrl._core.types import PyTree
from jaxrl.ope import bootstrap, bounds, weights
from jaxrl.ope.bootstrap import Draws
from jaxrl.ope.staging import stage
from jaxrl.ope.trajectories import Cover, Trajectories
from jaxrl.ope.trust import Reason, Results
from jaxrl.ope.weighted_sum import WeightedSum

_AMPLE_ESS = 500
_VOIDING_EXCESS = 0.05  # of an episode's weight, which rounded probabilities do not reach


def of_sum(
    terms: WeightedSum, value: jax.Array, logs: Trajectories, draws: Draws, confidence: float
) -> dict[str, jax.Array]:
    """`v_target_low` and `v_target_high` around `value`, and the `v_target_resamples`."""
    resamples, extremes = _resample(terms, logs, draws)
    return _ends(value, resamples, extremes, logs, draws, confidence)


def with_guessed_probabilities(results: Results, value_range: jax.Array) -> Results:
    """The ends, which at any doubt are the range's: even the worst case needs right weights."""
    is_void = results["reasons"] & ~int(Reason.NO_REWARDS) != 0
    ends = zip(("v_target_low", "v_target_high"), value_range, strict=True)
    return {name: jnp.where(is_void, limit, results[name]) for name, limit in ends}


@stage("num_resamples")
def draw(logs: Trajectories, key: jax.Array, num_resamples: int) -> tuple[Draws, jax.Array]:
    """The resamples, and the logs' own value in each."""
    draws = Draws.of(logs.episodes, key, num_resamples)
    returns = logs.discounted_rewards * jnp.exp(logs.censoring.log_weights)
    return draws, draws.means(logs.balanced(returns)[:, None])[0]


@stage()
def _resample(terms: WeightedSum, logs: Trajectories, draws: Draws) -> tuple[jax.Array, jax.Array]:
    """Also the least and the most that any one episode would add, were its weights 1."""

    def extremes(sums: jax.Array, real: jax.Array) -> PyTree:
        return jnp.stack(
            [sums.min(where=real, initial=jnp.inf), sums.max(where=real, initial=-jnp.inf)]
        )

    terms, logs = jax.lax.stop_gradient((terms, logs))
    unweighted = terms.baseline + jnp.exp(terms.log_discounts) * terms.values
    return bootstrap.resample(terms, logs, draws), logs.episodes.describe(unweighted, extremes)


@stage()
def _ends(
    value: jax.Array,
    resamples: jax.Array,
    extremes: jax.Array,
    logs: Trajectories,
    draws: Draws,
    confidence: float,
) -> dict[str, jax.Array]:
    value, logs = jax.lax.stop_gradient((value, logs))
    cover, limits = logs.cover, logs.value_range
    assert cover is not None
    outward = jnp.array([-1.0, 1.0])

    def reach(ends: jax.Array) -> jax.Array:
        return jnp.maximum(outward * (ends - value), 0)

    plain = reach(bootstrap.quantiles(jnp.stack([resamples] * 2), confidence))
    # Were the heaviest episodes let in full, good logs of rare rewards would bound nothing.
    heaviest = 3 * jnp.maximum(_AMPLE_ESS / cover.ess, 1) ** 2 / cover.ess
    spare = draws.spare * jnp.minimum(_typical_shares(logs, draws.picks), heaviest)
    share = spare / (1 + spare)
    pulls = (outward * reach(extremes + logs.limits.unseen))[:, None] * share[None]
    padded = reach(bootstrap.quantiles(resamples[None] + pulls, confidence))
    worst = bounds.worst_case(logs, draws, confidence)

    is_refuted = (value < worst[0]) | (value > worst[1]) | jnp.isinf(limits).all()
    stretch = jnp.where(is_refuted, jnp.inf, _stretch(cover, logs.episodes.trials()[1]))
    widened = jnp.where(jnp.isinf(stretch), jnp.inf, padded + stretch * padded.mean())
    untried = 1 - (1 - jnp.clip(cover.untried, 0, 1)) ** logs.episodes.horizon
    widened += jnp.where(untried > 0, untried * reach(limits), 0)
    arms = jnp.maximum(jnp.minimum(plain, reach(limits)), jnp.minimum(widened, reach(worst)))
    steps = len(logs.rewards) / logs.episodes.count
    is_wrong = cover.mean_ratio - 1 > jnp.maximum(4 * cover.ratio_error, _VOIDING_EXCESS / steps)
    arms = jnp.where(is_wrong | cover.are_points, reach(limits), arms)
    low, high = jnp.where(jnp.isfinite(value), value + outward * arms, limits)
    return {"v_target_low": low, "v_target_high": high, "v_target_resamples": resamples}


def _typical_shares(logs: Trajectories, picks: jax.Array) -> jax.Array:
    """The shares of all the weight that episodes have, if they are drawn by their weights."""
    last, (trial, _) = weights.last_log_weights(logs), logs.episodes.trials()
    shares = jnp.nan_to_num(jax.nn.softmax(last), nan=1.0)
    if logs.episodes.trial is not None:
        shares = jax.ops.segment_sum(shares, trial, len(trial))
    totals = jnp.cumsum(shares**1.25)  # the logs hold too few of the heaviest
    return shares[jnp.searchsorted(totals, picks * totals[-1])]


def _stretch(cover: Cover, trials: jax.Array) -> jax.Array:
    """By how many times its own half-width. That grows with the odds that weight is missing."""
    of_ratios = (1 - cover.mean_ratio) / cover.ratio_error
    shortfall = jnp.maximum(of_ratios, (1 - cover.mean_weight) / cover.weight_error)
    surprise = jnp.where(of_ratios < -4, -of_ratios, jnp.maximum(shortfall, 0))
    unevenness = jnp.sqrt(jnp.maximum(1 - cover.ess / trials, 0))
    prior = 0.02 + 2 / trials + unevenness * (0.12 + 25 / cover.ess)
    return prior * jnp.exp(0.6 * surprise**2)
