"""From an estimator's terms to its results, with the checks on the way."""

from __future__ import annotations

import abc
import collections
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import logsumexp, xlogy

from jaxrl.batch import MultiAgentBatch, SampleBatch, schema
from jaxrl.ope import bootstrap, target
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.estimator import OffPolicyEstimator
from jaxrl.ope.terms import Terms

Faults = dict[str, jax.Array]
"""For each thing that can be wrong with a row, the arranged rows that it is wrong with."""


class Rows(struct.PyTreeNode):
    """What every estimator uses of a batch. Arrays have shape [rows], arranged by `episodes`.

    Attributes:
      log_weights: of the product of the probability ratios in the episode so far.
      placeholder: whether the action stands in for one that was not finite.
    """

    episodes: Episodes
    rewards: jax.Array
    log_discounts: jax.Array
    log_weights: jax.Array
    placeholder: jax.Array


class ReturnEstimator(OffPolicyEstimator):
    """An estimator whose value is a sum of `Terms`.

    Attributes:
      confidence: the chance that the interval is meant to hold the true value.
      num_resamples: of the bootstrap. With 0, the results have no interval.
    """

    confidence: float = struct.field(default=0.95, kw_only=True)
    num_resamples: int = struct.field(pytree_node=False, default=1000, kw_only=True)

    _needs_probabilities: ClassVar[bool] = True
    _RANGES: ClassVar[dict[str, tuple[float, float]]] = {
        "gamma": (0, 1),
        "epsilon_greedy": (0, 1),
        "confidence": (0, 1),
        "num_resamples": (0, math.inf),
        "num_action_samples": (1, math.inf),
        "max_weight": (1, math.inf),
    }

    def estimate(
        self, batch: SampleBatch | MultiAgentBatch, key: jax.Array | None = None
    ) -> dict[str, jax.Array]:
        """The estimate `v_target`, the logs' own value `v_behavior`, and how far to trust them.

        Also `v_target_low` and `v_target_high`, the interval; `v_target_std` and `v_behavior_std`
        over episodes; `v_delta`; `v_gain`; and `ess`, the number of on-policy episodes that the
        weighted ones are worth. Unusable data raises, or under `jit` gives NaN.
        """
        batch = self.convert_ma_batch_to_sample_batch(batch)
        if self._needs_probabilities:
            self.check_action_prob_in_batch(batch)
        if missing := [name for name in schema.REQUIRED if name not in batch]:
            raise ValueError(f"The batch lacks these columns: {', '.join(missing)}.")
        if not batch.count:
            raise ValueError("The batch has no rows.")
        self._check_options()
        if isinstance(self.epsilon_greedy, int | float) and not self.epsilon_greedy:
            self = self.replace(epsilon_greedy=None)  # RLlib's default, which suits any action

        results, faults = self._estimate(batch, jax.random.key(0) if key is None else key)
        for fault, row in faults.items():
            if not isinstance(row, jax.core.Tracer) and row < batch.count:
                place = ", ".join(map(str, np.unravel_index(row, batch.shape)))
                raise ValueError(f"Row {place} of the batch {fault}.")
        return results

    def _check_options(self) -> None:
        for name, (low, high) in self._RANGES.items():
            value = getattr(self, name, None)
            if not isinstance(value, jax.core.Tracer | None) and not low <= value <= high:
                raise ValueError(f"{name} must be between {low} and {high}, not {value}.")

    @abc.abstractmethod
    def _terms(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]:
        """`batch` is flat, and in its own order."""

    @jax.jit
    def _estimate(
        self, batch: SampleBatch, key: jax.Array
    ) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """The results, and the first row with each kind of fault: one past the end for none."""
        terms_key, bootstrap_key = jax.random.split(key)
        rows, faults = self._rows(batch)
        terms, more_faults = self._terms(batch.flatten(), rows, terms_key)
        episodes, log_means = rows.episodes, terms.log_means(rows.episodes)

        v_target, v_target_std = episodes.moments_of_sums(terms.plain + terms.products(log_means))
        discounted = rows.rewards * jnp.exp(rows.log_discounts)
        v_behavior, v_behavior_std = episodes.moments_of_sums(discounted)
        results = {
            "v_behavior": v_behavior,
            "v_behavior_std": v_behavior_std,
            "v_target": v_target,
            "v_target_std": v_target_std,
            "v_delta": v_target - v_behavior,
            "v_gain": 1 + (v_target - v_behavior) / jnp.maximum(jnp.abs(v_behavior), 1e-8),
            "ess": _effective_sample_size(jnp.where(episodes.is_last, rows.log_weights, -jnp.inf)),
        }
        if self.num_resamples:
            results["v_target_low"], results["v_target_high"] = bootstrap.interval(
                terms, log_means, episodes, bootstrap_key, self.confidence, self.num_resamples
            )

        firsts = collections.OrderedDict(  # `jit` would sort a dict, and causes precede effects
            (fault, jnp.min(episodes.order, where=where, initial=batch.count))
            for fault, where in (faults | more_faults).items()
        )
        is_sound = jnp.stack(list(firsts.values())).min() == batch.count
        return jax.tree.map(lambda x: jnp.where(is_sound, x, jnp.nan), results), firsts

    def _rows(self, batch: SampleBatch) -> tuple[Rows, Faults]:
        episodes = Episodes.find(batch)
        rewards = episodes.arrange(batch["rewards"].astype(float))
        log_ratios, placeholder = jnp.zeros(batch.count), jnp.zeros(batch.count, bool)
        faults = {"has a reward that is not finite": ~jnp.isfinite(rewards)}
        faults |= episodes.faults(batch)
        if self._needs_probabilities:
            logged = episodes.arrange(
                batch["action_logp"] if "action_logp" in batch else jnp.log(batch["action_prob"])
            )
            log_ratios = episodes.arrange(self.action_log_likelihood(batch)) - logged
            if "diverged" in batch:
                diverged = episodes.arrange(batch["diverged"]) != 0
                placeholder = diverged & ((logged == 0) | jnp.isnan(log_ratios))
                log_ratios = jnp.where(placeholder, 0, log_ratios)
            faults |= self._action_faults(batch, episodes, logged)
            faults["is given a probability of NaN by the policy"] = jnp.isnan(log_ratios)
        log_discounts, log_weights = xlogy(episodes.step, self.gamma), episodes.cumsum(log_ratios)
        return Rows(episodes, rewards, log_discounts, log_weights, placeholder), faults

    def _action_faults(self, batch: SampleBatch, episodes: Episodes, logged: jax.Array) -> Faults:
        allows = jax.vmap(lambda obs, action: target.allows(self._distribution(obs), action))
        allowed = episodes.arrange(allows(*batch.flatten().columns(["obs", "actions"])))
        usable = jnp.isfinite(logged)
        faults = {
            "has an action that is none of the policy's choices, which count from 0": ~allowed,
            "has a probability that is not positive, or that needs action_logp": ~usable,
        }
        if "action_prob" in batch:
            prob = episodes.arrange(batch["action_prob"])
            agrees = jnp.isclose(prob, jnp.exp(logged), *schema.PROBABILITY_TOLERANCES)
            faults["has an action_prob that contradicts its action_logp"] = usable & ~agrees
        return faults


def _effective_sample_size(log_weights: jax.Array) -> jax.Array:
    """Kish's (sum w)^2 / sum w^2, or 0 if every weight is 0."""
    relative = log_weights - log_weights.max()
    size = jnp.exp(2 * logsumexp(relative) - logsumexp(2 * relative))
    return jnp.where(jnp.isneginf(log_weights.max()), 0, size)
