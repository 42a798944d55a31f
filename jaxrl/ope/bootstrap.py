"""Rubin's Bayesian bootstrap over episodes, which normalises the weights anew in each resample.

Sums by group and step make a matrix, and a resample is a vector of multipliers, so all resamples
are one matrix product. A group is one episode or, where there are more than `_GROUPS`, a random
few: groups are as independent as episodes are.
"""

import functools
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl._core import quick_keys
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.segments import accumulate
from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.weighted_sum import WeightedSum, segment_logsumexp

_GROUPS = 256

_dot = functools.partial(jnp.matmul, precision="highest")


class Draws(struct.PyTreeNode):
    """The resamples. With one key and the same episodes, they pair any two estimates.

    Attributes:
      groups: [rows].
      counts: [resamples, groups]: how many times each group counts.
      sizes: [resamples]: how many episodes that makes.
      spare: [resamples]: the count of one more episode, which the logs might have held.
      picks: [resamples]: numbers between 0 and 1, which choose that episode's weight.
    """

    groups: jax.Array
    counts: jax.Array
    sizes: jax.Array
    spare: jax.Array
    picks: jax.Array

    @classmethod
    def of(cls, episodes: Episodes, key: jax.Array, num_resamples: int) -> Self:
        group_key, key = jax.random.split(quick_keys.of(key))
        most, (numbers, _) = min(_GROUPS, len(episodes.step)), episodes.trials()
        # The first episodes fill every group. The rest go at random, as logs may be sorted.
        chosen = jax.random.bits(group_key, numbers.shape, jnp.uint8).astype(int)
        groups = jnp.where(numbers < most, numbers, chosen[numbers])
        counts = jax.random.exponential(key, (num_resamples, most + 1))
        sizes = _dot(counts[:, 1:], jax.ops.segment_sum(episodes.is_last * 1.0, groups, most))
        picks = (jnp.arange(num_resamples) + 0.5) / num_resamples
        return cls(groups, counts[:, 1:], sizes, counts[:, 0], picks)

    def means(self, terms: jax.Array) -> jax.Array:
        """[columns, resamples]: the mean over episodes of their sums of `terms` [rows, columns]."""
        sums = jax.ops.segment_sum(terms, self.groups, self.counts.shape[1])
        return _dot(self.counts, sums).T / self.sizes[None]


def resample(terms: WeightedSum, logs: Trajectories, draws: Draws) -> jax.Array:
    """[resamples]: the estimate in each."""
    log_means = terms.log_means(logs)
    if terms.normalizer == "none":
        products = logs.balanced(terms.products(log_means))
        return draws.means((terms.baseline + products)[:, None])[0]
    return draws.means(terms.baseline[:, None])[0] + _renormalize(terms, log_means, logs, draws)


def quantiles(resamples: jax.Array, confidence: float | jax.Array) -> jax.Array:
    """[2]: the low end of the first of `resamples` [2, resamples], and the other's high end."""
    unbounded = jnp.array([-jnp.inf, jnp.inf])
    sides = jnp.where(jnp.isnan(resamples), unbounded[:, None], resamples)  # could lie anywhere
    ends = jax.vmap(jnp.quantile)(sides, jnp.stack([1 - confidence, 1 + confidence]) / 2)
    return jnp.where(jnp.isfinite(ends), ends, unbounded)


def _renormalize(
    terms: WeightedSum, log_means: jax.Array, logs: Trajectories, draws: Draws
) -> jax.Array:
    """For each resample, the sum of each step's weighted mean."""
    groups, counts = draws.groups, draws.counts
    # The matrix holds a window of steps at a time, so that it is no larger than the rows.
    height, width = counts.shape[1], min(len(groups) // _GROUPS + 1, 256)
    products, last_weights = terms.products(log_means), terms.last_weights(logs)
    weights = jnp.exp(terms.log_weights - log_means[terms.step])

    def add(window: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        values, ended_before = carry
        column = terms.step - window * width
        cells = jnp.where((column >= 0) & (column < width), groups * width + column, height * width)

        def by_cell(x: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(x, cells, height * width).reshape(height, -1)

        steps, totals, shares = window * width + jnp.arange(width), by_cell(weights), jnp.ones(())
        if terms.normalizer == "running":
            shares = (
                _dot(counts, by_cell(jnp.exp(logs.censoring.log_weights))) / draws.sizes[:, None]
            )
        else:
            ending = segment_logsumexp(last_weights, cells, height * width).reshape(height, -1)
            ended = jnp.hstack([ended_before, ending])
            ended = accumulate(jnp.logaddexp, ended, jnp.arange(width + 1), width)
            totals += jnp.exp(ended[:, :-1] - log_means[steps][None])
            ended_before = ended[:, -1:]
        totals = _dot(counts, totals)
        means = jnp.where(totals > 0, _dot(counts, by_cell(products)) / totals, 0)
        return values + jnp.sum(shares * means, axis=1), ended_before

    start = jnp.zeros(len(counts)), jnp.full((height, 1), -jnp.inf)
    return jax.lax.fori_loop(0, terms.step.max() // width + 1, add, start)[0]
