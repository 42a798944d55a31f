"""The estimators that are sums over the logs. Each hands its options to one of `formulas`."""

import jax
from flax import struct

from jaxrl.ope import action_values, audit, formulas, trust, weighted
from jaxrl.ope.action_values import QModel
from jaxrl.ope.base import ReturnEstimator
from jaxrl.ope.faults import Faults
from jaxrl.ope.fitted_q import FittedQ
from jaxrl.ope.importance import ImportanceEstimator
from jaxrl.ope.staging import stage
from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.trust import Results
from jaxrl.ope.weighted_sum import WeightedSum


class ImportanceSampling(ImportanceEstimator):
    """Weights each reward by the product of the ratios up to it: unbiased, with high variance.

    Unless `per_decision`, every reward takes the product over its whole episode.
    """

    per_decision: bool = struct.field(pytree_node=False, default=True, kw_only=True)

    def formula(self, logs: Trajectories, key: jax.Array) -> WeightedSum:
        return formulas.importance_sampling(logs, self.per_decision)


class WeightedImportanceSampling(ImportanceEstimator):
    """Divides each weight by the mean weight at its step: a little bias for much less variance.

    With `keep_ended`, an episode that has ended stays in that mean, with its last weight. RLlib
    leaves it out, which converges to the wrong value when episodes differ in length.
    """

    per_decision: bool = struct.field(pytree_node=False, default=True, kw_only=True)
    keep_ended: bool = struct.field(pytree_node=False, default=True, kw_only=True)

    def formula(self, logs: Trajectories, key: jax.Array) -> WeightedSum:
        return formulas.weighted_importance_sampling(logs, self.per_decision, self.keep_ended)


class DirectMethod(ReturnEstimator):
    """The mean of a Q model's value of each episode's first state. It needs no probabilities.

    Nothing in a Q model shows its error, so the interval spans the estimate and what importance
    weights allow. Without those, it is all that the rewards allow.

    Attributes:
      q_model: a `FittedQ`, which `train` fits, or any other `QModel`.
      num_action_samples: for a state's value, where actions cannot be listed. The default is 16.
    """

    q_model: QModel = struct.field(default_factory=FittedQ)
    num_action_samples: int | None = struct.field(pytree_node=False, default=None, kw_only=True)

    def evaluate(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        (results, faults), policy = self._value(logs, key), self.target_policy
        results = audit.audited(results, logs, policy, key, self.confidence, self.num_resamples)
        return results, faults | audit.faults(logs)

    @stage()
    def _value(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        model, policy = self.q_model, self.target_policy
        v = action_values.of_starts(model, policy, logs, key, self.num_action_samples)
        terms = formulas.direct_method(logs, v)
        results = weighted.moments(terms, logs)
        if not isinstance(model, FittedQ):
            return results, terms.faults
        results["reasons"] = trust.reasons({trust.Reason.UNSETTLED: ~model.has_settled})
        return results, terms.faults | model.faults(logs, policy, self.gamma)


class DoublyRobust(ImportanceEstimator):
    """Corrects `DirectMethod` by importance sampling: unbiased if either of them is right."""

    q_model: QModel = struct.field(default_factory=FittedQ)
    num_action_samples: int | None = struct.field(pytree_node=False, default=None, kw_only=True)

    def formula(self, logs: Trajectories, key: jax.Array) -> WeightedSum:
        policy, samples = self.target_policy, self.num_action_samples
        v, q = action_values.of_rows(self.q_model, policy, logs, key, samples)
        return formulas.doubly_robust(logs, v, q, self.gamma)


class WeightedDoublyRobust(ImportanceEstimator):
    """`DoublyRobust` with the weights, and the `keep_ended`, of `WeightedImportanceSampling`."""

    q_model: QModel = struct.field(default_factory=FittedQ)
    num_action_samples: int | None = struct.field(pytree_node=False, default=None, kw_only=True)
    keep_ended: bool = struct.field(pytree_node=False, default=True, kw_only=True)

    def formula(self, logs: Trajectories, key: jax.Array) -> WeightedSum:
        policy, samples = self.target_policy, self.num_action_samples
        v, q = action_values.of_rows(self.q_model, policy, logs, key, samples)
        return formulas.weighted_doubly_robust(logs, v, q, self.gamma, self.keep_ended)
