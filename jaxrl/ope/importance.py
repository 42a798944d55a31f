"""Importance sampling, plain and weighted. Weights stay in log space."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.batch import SampleBatch
from jaxrl.ope.returns import Faults, ReturnEstimator, Rows
from jaxrl.ope.terms import Terms


class Reweighting(ReturnEstimator):
    """An estimator with importance weights.

    Attributes:
      max_weight: a cap on each product of ratios, which trades variance for bias.
    """

    max_weight: float | None = struct.field(default=None, kw_only=True)

    def _weigh(self, rows: Rows, weighted: jax.Array) -> Terms:
        log_weights = rows.log_weights
        if self.max_weight is not None:
            log_weights = jnp.minimum(log_weights, jnp.log(self.max_weight))
        plain = jnp.zeros_like(weighted)
        return Terms(plain, weighted, rows.log_discounts, log_weights, rows.episodes.step, "none")


class _Sampling(Reweighting):
    per_decision: bool = struct.field(pytree_node=False, default=True, kw_only=True)

    def _weigh_rewards(self, rows: Rows) -> Terms:
        terms, episodes = self._weigh(rows, rows.rewards), rows.episodes
        if self.per_decision:
            return terms
        # A whole episode is one decision, which its last row stands for.
        returns = episodes.cumsum(rows.rewards * jnp.exp(rows.log_discounts))
        return terms.replace(
            weighted=jnp.where(episodes.is_last, returns, 0),
            log_discounts=jnp.zeros_like(returns),
            log_weights=terms.last_weights(episodes),
            step=jnp.zeros_like(terms.step),
        )


class ImportanceSampling(_Sampling):
    """Weights each reward by the product of the ratios up to it: unbiased, with high variance.

    Unless `per_decision`, every reward takes the product over its whole episode.
    """

    def _terms(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        return self._weigh_rewards(rows), {}


class WeightedImportanceSampling(_Sampling):
    """Divides each weight by the mean weight at its step: a little bias for much less variance.

    With `keep_ended`, an episode that has ended stays in that mean, with its last weight. RLlib
    leaves it out, which converges to the wrong value when episodes differ in length.
    """

    keep_ended: bool = struct.field(pytree_node=False, default=True, kw_only=True)

    def _terms(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        is_all = self.keep_ended or not self.per_decision
        return self._weigh_rewards(rows).replace(normalizer="all" if is_all else "running"), {}
