"""Per-decision importance sampling, plain and weighted. Weights stay in log space."""

from __future__ import annotations

import abc

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, xlogy

from jaxrl.batch import MultiAgentBatch, SampleBatch
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.estimator import OffPolicyEstimator


class _PerDecision(OffPolicyEstimator):
    def estimate(
        self, batch: SampleBatch | MultiAgentBatch, key: jax.Array | None = None
    ) -> dict[str, jax.Array]:
        """The estimate `v_target`, the logs' own value `v_behavior`, and how far to trust them.

        Also `v_target_std` and `v_behavior_std` over episodes, `v_delta`, `v_gain`, and `ess`:
        the number of on-policy episodes that the weighted ones are worth. It draws nothing at
        random, so `key` has no effect. Unusable data raises, or under `jit` gives NaN.
        """
        batch = self.convert_ma_batch_to_sample_batch(batch)
        self.check_action_prob_in_batch(batch)
        if missing := [name for name in ("obs", "actions", "rewards") if name not in batch]:
            raise ValueError(f"The batch lacks these columns: {', '.join(missing)}.")
        if not batch.count:
            raise ValueError("The batch has no rows.")
        if not isinstance(self.gamma, jax.core.Tracer) and not 0 <= self.gamma <= 1:
            raise ValueError(f"gamma must be between 0 and 1, not {self.gamma}.")

        results, faults = self._estimate(batch)
        for fault, row in faults.items():
            if not isinstance(row, jax.core.Tracer) and row < batch.count:
                place = ", ".join(map(str, np.unravel_index(row, batch.shape)))
                raise ValueError(f"Row {place} of the batch {fault}.")
        return results

    @jax.jit
    def _estimate(self, batch: SampleBatch) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """The results, and the first row with each kind of fault: one past the end for none."""
        episodes = Episodes.find(batch)
        logged = batch["action_logp"] if "action_logp" in batch else jnp.log(batch["action_prob"])
        log_ratios = self.action_log_likelihood(batch) - logged
        if "diverged" in batch:  # such a row has no reward, and its action may be a placeholder
            log_ratios = jnp.where(batch["diverged"], 0, log_ratios)
        rewards, log_ratios = map(episodes.arrange, (batch["rewards"].astype(float), log_ratios))

        log_weights = episodes.cumsum(log_ratios)
        log_discounts = xlogy(episodes.step, self.gamma)
        log_factors = log_discounts + self._normalize(log_weights, episodes)
        weighted = jnp.where(rewards == 0, 0, rewards * jnp.exp(log_factors))
        v_target, v_target_std = episodes.moments_of_sums(weighted)
        v_behavior, v_behavior_std = episodes.moments_of_sums(rewards * jnp.exp(log_discounts))
        results = {
            "v_behavior": v_behavior,
            "v_behavior_std": v_behavior_std,
            "v_target": v_target,
            "v_target_std": v_target_std,
            "v_delta": v_target - v_behavior,
            "v_gain": 1 + (v_target - v_behavior) / jnp.maximum(jnp.abs(v_behavior), 1e-8),
            "ess": _effective_sample_size(jnp.where(episodes.is_last, log_weights, -jnp.inf)),
        }

        faults = {
            "has a probability that is not positive, or that needs action_logp": ~jnp.isfinite(
                episodes.arrange(logged)
            ),
            "has a reward that is not finite": ~jnp.isfinite(rewards),
            "repeats the eps_id and t of another": episodes.repeated,
            "is given a probability of NaN by the policy": jnp.isnan(log_ratios),
        }
        rows = {k: jnp.min(episodes.order, where=v, initial=batch.count) for k, v in faults.items()}
        is_sound = jnp.stack(list(rows.values())).min() == batch.count
        return jax.tree.map(lambda x: jnp.where(is_sound, x, jnp.nan), results), rows

    @abc.abstractmethod
    def _normalize(self, log_weights: jax.Array, episodes: Episodes) -> jax.Array:
        """The log of each reward's weight, given that of the product of the ratios so far."""


class ImportanceSampling(_PerDecision):
    """Weights each reward by the product of the ratios up to it: unbiased, with high variance."""

    def _normalize(self, log_weights: jax.Array, episodes: Episodes) -> jax.Array:
        return log_weights


class WeightedImportanceSampling(_PerDecision):
    """Divides each weight by the mean weight at its step: a little bias for much less variance.

    An episode that has ended stays in that mean, with its last weight. Leaving it out would
    make the estimate converge to the wrong value when episodes differ in length.
    """

    def _normalize(self, log_weights: jax.Array, episodes: Episodes) -> jax.Array:
        last_weights = jnp.where(episodes.is_last, log_weights, -jnp.inf)
        ending = episodes.logsumexp_by_step(last_weights)
        ended = jnp.roll(jax.lax.associative_scan(jnp.logaddexp, ending), 1).at[0].set(-jnp.inf)
        totals = jnp.logaddexp(episodes.logsumexp_by_step(log_weights), ended)
        normalized = log_weights - totals[episodes.step] + jnp.log(episodes.count)
        return jnp.where(jnp.isneginf(log_weights), -jnp.inf, normalized)


def _effective_sample_size(log_weights: jax.Array) -> jax.Array:
    """Kish's (sum w)^2 / sum w^2, or 0 if every weight is 0."""
    relative = log_weights - log_weights.max()
    size = jnp.exp(2 * logsumexp(relative) - logsumexp(2 * relative))
    return jnp.where(jnp.isneginf(log_weights.max()), 0, size)
