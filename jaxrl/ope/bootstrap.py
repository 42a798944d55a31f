"""A percentile bootstrap over episodes, which normalises the weights anew in each resample.

Sums by group and step make a matrix, and a resample is a vector of counts, so all resamples are
one matrix product. A group is one episode or, where there are more than `_GROUPS`, a random few:
groups are as independent as episodes are.
"""

import functools

import jax
import jax.numpy as jnp

from jaxrl.ope.episodes import Episodes, Trajectories
from jaxrl.ope.segments import accumulate
from jaxrl.ope.weighted_sum import WeightedSum, segment_logsumexp

_GROUPS = 256

_dot = functools.partial(jnp.matmul, precision="highest")


def estimate(
    terms: WeightedSum, logs: Trajectories, key: jax.Array, confidence: float, num_resamples: int
) -> dict[str, jax.Array]:
    """`v_target`, its deviation, its interval, and its and the logs' value in each resample."""
    episodes, log_means = logs.episodes, terms.log_means(logs.episodes)
    mean, deviation = episodes.moments_of_sums(terms.baseline + terms.products(log_means))
    results = {"v_target": mean, "v_target_std": deviation}
    if not num_resamples:
        return results
    terms, log_means = jax.lax.stop_gradient((terms, log_means))
    groups, counts = _draw(episodes, key, num_resamples)

    def resample(x: jax.Array) -> jax.Array:
        return _dot(counts, jax.ops.segment_sum(x.astype(float), groups, counts.shape[1]))

    sizes = resample(episodes.is_last)
    if terms.normalizer == "none":
        values = resample(terms.baseline + terms.products(log_means)) / sizes
    else:
        weighted = _renormalize(terms, log_means, episodes, (groups, counts, sizes))
        values = resample(terms.baseline) / sizes + weighted
    has_spread = (episodes.trials()[1] > 1) & (terms.last_weights(episodes).max() > -jnp.inf)
    results["v_target_resamples"] = values = jnp.where(has_spread, values, jnp.nan)
    results["v_behavior_resamples"] = resample(logs.discounted_rewards) / sizes
    results["v_target_low"], results["v_target_high"] = interval(values, confidence)
    return results


def interval(resamples: jax.Array, confidence: float) -> jax.Array:
    """[2]: the low and high ends. A resample that is NaN could lie beyond either."""
    unbounded = jnp.array([-jnp.inf, jnp.inf])
    sides = jnp.where(jnp.isnan(resamples), unbounded[:, None], resamples)
    ends = jax.vmap(jnp.quantile)(sides, jnp.stack([1 - confidence, 1 + confidence]) / 2)
    return jnp.where(jnp.isfinite(ends), ends, unbounded)


def _draw(episodes: Episodes, key: jax.Array, num_resamples: int) -> tuple[jax.Array, jax.Array]:
    """Each row's group, and [num_resamples, groups]: how often each resample takes each."""
    group_key, key = jax.random.split(key)
    most = min(_GROUPS, len(episodes.step))
    numbers, count = episodes.trials()
    used = jnp.minimum(count, most)
    # The first episodes fill every group. The rest go at random, as logs may be sorted by return.
    chosen = jax.random.randint(group_key, numbers.shape, 0, most)
    groups = jnp.where(numbers < most, numbers, chosen[numbers])
    picks = jax.random.randint(key, (num_resamples, most), 0, used)
    takes = (jnp.arange(most) < used).astype(float)
    return groups, jax.vmap(lambda row: jax.ops.segment_sum(takes, row, most))(picks)


def _renormalize(
    terms: WeightedSum, log_means: jax.Array, episodes: Episodes, draws: tuple[jax.Array, ...]
) -> jax.Array:
    """For each resample, the sum of each step's weighted mean: NaN if one has no weight."""
    groups, counts, sizes = draws
    # The matrix holds a window of steps at a time, so that it is no larger than the rows.
    height, width = counts.shape[1], min(len(groups) // _GROUPS + 1, 1024)
    products, last_weights = terms.products(log_means), terms.last_weights(episodes)
    weights = jnp.exp(terms.log_weights - log_means[terms.step])

    def add(window: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        values, ended_before = carry
        column = terms.step - window * width
        cells = jnp.where((column >= 0) & (column < width), groups * width + column, height * width)

        def resample(x: jax.Array) -> jax.Array:
            return _dot(counts, jax.ops.segment_sum(x, cells, height * width).reshape(height, -1))

        steps = window * width + jnp.arange(width)
        totals, shares = resample(weights), (steps <= terms.step.max()).astype(float)
        if terms.normalizer == "running":
            shares = resample(jnp.ones_like(weights)) / sizes[:, None]
        else:
            ending = segment_logsumexp(last_weights, cells, height * width).reshape(height, -1)
            ended = jnp.hstack([ended_before, ending])
            ended = accumulate(jnp.logaddexp, ended, jnp.arange(width + 1), width)
            totals += _dot(counts, jnp.exp(ended[:, :-1] - log_means[steps]))
            ended_before = ended[:, -1:]
        means = jnp.where(totals > 0, resample(products) / totals, jnp.nan)
        return values + jnp.sum(shares * means, axis=1, where=shares > 0), ended_before

    start = jnp.zeros(len(counts)), jnp.full((height, 1), -jnp.inf)
    return jax.lax.fori_loop(0, terms.step.max() // width + 1, add, start)[0]
