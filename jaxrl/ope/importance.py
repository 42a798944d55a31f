"""The estimators with importance weights."""

import abc
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import Mesh

from jaxrl._core import sharding
from jaxrl.batch import SampleBatch
from jaxrl.ope import intervals, trust, weighted, weights
from jaxrl.ope.base import Batch, ReturnEstimator
from jaxrl.ope.faults import Faults, RowError
from jaxrl.ope.mixture import Mixture
from jaxrl.ope.models import FittedModel
from jaxrl.ope.returns import ReturnDistribution
from jaxrl.ope.staging import stage
from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.trust import Results
from jaxrl.ope.weighted_sum import WeightedSum
from jaxrl.policies import Policy


class ImportanceEstimator(ReturnEstimator):
    """An estimator with importance weights and their interval. A subclass writes `formula`.

    Attributes:
      max_weight: a cap on each product of ratios, which trades variance for bias.
      behavior: the policy that made the logs, a `FittedBehavior`, or a list or `Mixture` of those
        that did. Its probabilities are used, and not any that were logged.
      mesh: shards the rows over its devices for the policies' probabilities. Observations stay
        where they are, and each device gets a few numbers for every row.
    """

    max_weight: float | None = struct.field(default=None, kw_only=True)
    behavior: Policy | Sequence[Policy] | Mixture | None = struct.field(default=None, kw_only=True)
    mesh: Mesh | None = struct.field(pytree_node=False, default=None, kw_only=True)

    @abc.abstractmethod
    def formula(self, logs: Trajectories, key: jax.Array) -> WeightedSum:
        """The terms of the estimate, under `jit`. `logs.log_weights` holds the weights."""

    def evaluate(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        terms = self._formula(logs, key)
        results = weighted.estimate(terms, logs, key, self.confidence, self.num_resamples)
        verdict = trust.MODELLED if isinstance(self.behavior, FittedModel) else trust.USABLE
        if verdict == trust.MODELLED and self.num_resamples:
            results |= intervals.with_guessed_probabilities(results, logs.value_range)
        return results | {"verdict": jnp.asarray(trust.VERDICTS.index(verdict))}, terms.faults

    def returns(self, batch: Batch) -> ReturnDistribution:
        """The distribution of the policy's return, by the weights alone. It is not for `jit`."""
        self, batch = self.prepare(batch)
        logs, errors = self.arrange(batch)
        for error in errors:
            error.throw(batch)
        return ReturnDistribution.of(logs)

    def check(self, batch: SampleBatch) -> None:
        behavior = self._behavior
        if behavior is None:
            self.check_action_prob_in_batch(batch)
        elif isinstance(behavior, Mixture):
            behavior.check(weights.are_logged(batch))
        elif not isinstance(behavior, Policy):
            raise TypeError(f"behavior must be a Policy, such as FittedBehavior(), not {behavior}.")
        sharding.check(self.mesh)
        super().check(batch)

    def arrange(self, batch: SampleBatch) -> tuple[Trajectories, list[RowError]]:
        """What `formula` is given, with its importance weights, and the first rows to refuse."""
        logs, errors = super().arrange(batch)
        options = self._behavior, self.max_weight, self.mesh
        logs, error = weights.weigh(logs, self.target_policy, *options)
        return logs, [*errors, error]

    @property
    def _behavior(self) -> Policy | Mixture | None:
        return Mixture(self.behavior) if isinstance(self.behavior, Sequence) else self.behavior

    @stage(has_loops=True)  # over a Q model's actions
    def _formula(self, logs: Trajectories, key: jax.Array) -> WeightedSum:
        return self.formula(logs, jax.random.fold_in(key, 1))
