"""Importance sampling, plain and weighted. Weights stay in log space."""

from __future__ import annotations

import abc
import collections
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import Mesh

from jaxrl._core import sharding
from jaxrl.batch import SampleBatch, schema
from jaxrl.ope import behavior, blocks, bootstrap, target
from jaxrl.ope.behavior import FittedBehavior
from jaxrl.ope.faults import Faults
from jaxrl.ope.learning import Learner, Metrics
from jaxrl.ope.returns import Results, ReturnEstimator, Rows
from jaxrl.ope.terms import Terms
from jaxrl.ope.transitions import Transitions
from jaxrl.policies import Policy


class TermEstimator(ReturnEstimator):
    """An estimator whose value is a sum of `Terms`, which the bootstrap can resample."""

    @abc.abstractmethod
    def _terms(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Terms, Faults]: ...

    def _value(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Results, Faults]:
        terms_key, bootstrap_key = jax.random.split(key)
        terms, faults = self._terms(batch, rows, terms_key)
        episodes, log_means = rows.episodes, terms.log_means(rows.episodes)
        mean, deviation = episodes.moments_of_sums(terms.plain + terms.products(log_means))
        results = {"v_target": mean, "v_target_std": deviation}
        if self.num_resamples:
            results["v_target_low"], results["v_target_high"] = bootstrap.interval(
                terms, log_means, episodes, bootstrap_key, self.confidence, self.num_resamples
            )
        return results, faults


class Reweighting(TermEstimator):
    """An estimator with importance weights.

    Attributes:
      max_weight: a cap on each product of ratios, which trades variance for bias.
      behavior: the policy that made the logs, or a `FittedBehavior`. Its probabilities are used,
        and not any that were logged.
      mesh: divides the rows among its devices for the policies' probabilities. Observations stay
        where they are, and each device gets a few numbers for every row.
    """

    max_weight: float | None = struct.field(default=None, kw_only=True)
    behavior: Policy | None = struct.field(default=None, kw_only=True)
    mesh: Mesh | None = struct.field(pytree_node=False, default=None, kw_only=True)

    def _learners(self) -> dict[str, Learner]:
        own = {"behavior": self.behavior} if isinstance(self.behavior, FittedBehavior) else {}
        return super()._learners() | own

    def _learn(self, logs: Transitions, key: jax.Array) -> tuple[dict[str, Any], Metrics]:
        fits, metrics = super()._learn(logs, key)
        if isinstance(self.behavior, FittedBehavior):
            like = self.policy.distribution(logs.take(0).obs)
            fits["behavior"], more = behavior.fit(
                self.behavior, logs, like, jax.random.fold_in(key, 1)
            )
            metrics |= more
        return fits, metrics

    def _check_options(self) -> None:
        if not isinstance(self.behavior, Policy | None):
            raise TypeError(
                f"behavior must be a Policy, such as FittedBehavior(), not {self.behavior}."
            )
        sharding.check(self.mesh)
        super()._check_options()

    def _check_columns(self, batch: SampleBatch) -> None:
        if self.behavior is None:
            self.check_action_prob_in_batch(batch)
        super()._check_columns(batch)

    def _place(self, batch: SampleBatch) -> SampleBatch:
        if self.mesh is None:
            return batch
        scalars = {name: batch[name] for name in schema.SCALARS if name in batch}
        return batch.replace(**sharding.replicate(scalars, self.mesh))

    def _weigh_rows(self, batch: SampleBatch, rows: Rows) -> tuple[Rows, Faults]:
        flat, order = dict(batch.flatten()), rows.episodes.order
        if self.mesh is None:
            log_ratios, placeholder, faults = blocks.each(
                lambda row: self._log_ratio(jax.tree.map(lambda x: x[row], flat)), order
            )
        else:
            found = sharding.gathered(lambda x: blocks.each(self._log_ratio, x), flat, self.mesh)
            log_ratios, placeholder, faults = jax.tree.map(rows.episodes.arrange, found)
        log_weights = rows.episodes.cumsum(log_ratios)
        return rows.replace(log_weights=log_weights, placeholder=placeholder), faults

    def _log_ratio(self, row: dict[str, Any]) -> tuple[jax.Array, jax.Array, Faults]:
        """Also whether the row's action is a placeholder."""
        distribution, (logged, faults) = self._distribution(row["obs"]), self._logged(row)
        log_ratio = distribution.log_prob(row["actions"]) - logged
        placeholder = (row.get("diverged", 0) != 0) & ((logged == 0) | jnp.isnan(log_ratio))
        log_ratio = jnp.where(placeholder, 0, log_ratio)
        faults = {
            target.NO_CHOICE: ~target.allows(distribution, row["actions"]),
            **faults,
            "is given a probability of NaN by the policy": jnp.isnan(log_ratio),
        }
        return log_ratio, placeholder, collections.OrderedDict(faults)  # JAX would sort a dict

    def _logged(self, row: dict[str, Any]) -> tuple[jax.Array, Faults]:
        """The log-probability with which the action was taken."""
        if self.behavior is not None:
            logged = self.behavior.distribution(row["obs"]).log_prob(row["actions"])
            return logged, {"has an action that `behavior` never takes": ~jnp.isfinite(logged)}
        logged = row["action_logp"] if "action_logp" in row else jnp.log(row["action_prob"])
        usable = jnp.isfinite(logged)
        faults = {"has a probability that is not positive, or that needs action_logp": ~usable}
        if "action_prob" in row and "action_logp" in row:
            agrees = jnp.isclose(
                row["action_prob"], jnp.exp(logged), *schema.PROBABILITY_TOLERANCES
            )
            faults["has an action_prob that contradicts its action_logp"] = usable & ~agrees
        return logged, faults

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
