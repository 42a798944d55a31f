"""What happens around every estimate and every training: the checks, and the common results."""

from __future__ import annotations

import abc
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import logsumexp, xlogy

from jaxrl.batch import SampleBatch, schema
from jaxrl.multi_agent.batch import MultiAgentBatch
from jaxrl.ope import target
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.estimator import OffPolicyEstimator
from jaxrl.ope.faults import Faults, Finding
from jaxrl.ope.learning import Learner, Metrics
from jaxrl.ope.transitions import Transitions
from jaxrl.policies import Policy

Results = dict[str, jax.Array]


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
    """An estimator that checks its logs, and gives an interval.

    Attributes:
      confidence: the chance that the interval is meant to hold the true value.
      num_resamples: of the bootstrap. With 0, the results have no interval.
    """

    confidence: float = struct.field(default=0.95, kw_only=True)
    num_resamples: int = struct.field(pytree_node=False, default=1000, kw_only=True)

    _RANGES: ClassVar[dict[str, tuple[float, float]]] = {
        "gamma": (0, 1),
        "epsilon_greedy": (0, 1),
        "confidence": (0, 1),
        "num_resamples": (0, math.inf),
        "num_action_samples": (1, math.inf),
        "num_rollouts": (1, math.inf),
        "max_weight": (1, math.inf),
    }

    def estimate(
        self, batch: SampleBatch | MultiAgentBatch, key: jax.Array | None = None
    ) -> Results:
        """The estimate `v_target`, the logs' own value `v_behavior`, and how far to trust them.

        Also `v_target_low` and `v_target_high`, the interval; `v_target_std` and `v_behavior_std`
        over episodes; `v_delta`; `v_gain`; and `ess`, the number of on-policy episodes that the
        weighted ones are worth. Unusable data raises, or under `jit` gives NaN.
        """
        self, batch = self._prepare(batch)
        results, finding = self._estimate(batch, jax.random.key(0) if key is None else key)
        finding.check(batch)
        return results

    def train(
        self, batch: SampleBatch | MultiAgentBatch, key: jax.Array | None = None
    ) -> tuple[Self, Metrics]:
        """The estimator with its models fitted afresh to `batch`, and metrics of the fit.

        One with no `FittedQ`, `DynamicsEnsemble` or `FittedBehavior` is unchanged.
        """
        if not (learners := self._learners()):
            return self, {}
        ready, batch = self._prepare(batch)
        ready = ready.replace(**{name: x.replace(_fit=None) for name, x in learners.items()})
        logs, finding = _transitions(batch, ready.policy)
        finding.check(batch)
        ready._check_logs(logs)
        fits, metrics = ready._train(logs, finding, jax.random.key(0) if key is None else key)
        return self.replace(**{k: x.replace(_fit=fits[k]) for k, x in learners.items()}), metrics

    @abc.abstractmethod
    def _value(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Results, Faults]:
        """`v_target` with its deviation and interval. `batch` is flat, and in its own order."""

    def _place(self, batch: SampleBatch) -> SampleBatch:
        """On the devices that will need it."""
        return batch

    def _weigh_rows(self, batch: SampleBatch, rows: Rows) -> tuple[Rows, Faults]:
        """`rows` with their importance weights, if the estimator has any."""
        return rows, {}

    def _learn(self, logs: Transitions, key: jax.Array) -> tuple[dict[str, Any], Metrics]:
        """The fit of each of `_learners`."""
        return {}, {}

    def _learners(self) -> dict[str, Learner]:
        """The fields that `train` fits."""
        return {}

    def _check_options(self) -> None:
        for name, (low, high) in self._RANGES.items():
            value = getattr(self, name, None)
            if not isinstance(value, jax.core.Tracer | None) and not low <= value <= high:
                raise ValueError(f"{name} must be between {low} and {high}, not {value}.")
        for learner in self._learners().values():
            learner._check_options()

    def _check_columns(self, batch: SampleBatch) -> None:
        if missing := [name for name in schema.REQUIRED if name not in batch]:
            raise ValueError(f"The batch lacks these columns: {', '.join(missing)}.")
        if not batch.count:
            raise ValueError("The batch has no rows.")

    def _check_logs(self, logs: Transitions) -> None:
        if not isinstance(logs.rewards, jax.core.Tracer):
            for learner in self._learners().values():
                learner._check_logs(logs)

    def _prepare(self, batch: SampleBatch | MultiAgentBatch) -> tuple[Self, SampleBatch]:
        batch = self.convert_ma_batch_to_sample_batch(batch)
        self._check_columns(batch)
        self._check_options()
        if isinstance(self.epsilon_greedy, int | float) and not self.epsilon_greedy:
            self = self.replace(epsilon_greedy=None)  # RLlib's default, which suits any action
        return self, batch

    @jax.jit
    def _train(
        self, logs: Transitions, finding: Finding, key: jax.Array
    ) -> tuple[dict[str, Any], Metrics]:
        return finding.spoil(self._learn(logs, key))

    @jax.jit
    def _estimate(self, batch: SampleBatch, key: jax.Array) -> tuple[Results, Finding]:
        batch = self._place(batch)
        episodes = Episodes.find(batch)
        rewards, zeros = episodes.arrange(batch["rewards"].astype(float)), jnp.zeros(batch.count)
        rows = Rows(episodes, rewards, xlogy(episodes.step, self.gamma), zeros, zeros != 0)
        rows, weight_faults = self._weigh_rows(batch, rows)
        results, value_faults = self._value(batch.flatten(), rows, key)

        v_behavior, v_behavior_std = episodes.moments_of_sums(rewards * jnp.exp(rows.log_discounts))
        v_delta = results["v_target"] - v_behavior
        last_weights = jnp.where(episodes.is_last, rows.log_weights, 0)
        results |= {
            "v_behavior": v_behavior,
            "v_behavior_std": v_behavior_std,
            "v_delta": v_delta,
            "v_gain": 1 + v_delta / jnp.maximum(jnp.abs(v_behavior), 1e-8),
            "ess": episodes.describe(last_weights, _effective_sample_size),
        }
        finding = Finding.of(batch, episodes, weight_faults | value_faults)
        return finding.spoil(results), finding


@jax.jit
def _transitions(batch: SampleBatch, policy: Policy) -> tuple[Transitions, Finding]:
    logs = Transitions.of(batch, Episodes.find(batch))
    allows = jax.vmap(lambda obs, action: target.allows(policy.distribution(obs), action))
    faults = logs.faults() | {target.NO_CHOICE: ~allows(logs.obs, logs.actions)}
    return logs, Finding.of(batch, logs.episodes, faults)


def _effective_sample_size(log_weights: jax.Array, real: jax.Array) -> jax.Array:
    """Kish's (sum w)^2 / sum w^2, or 0 if every weight is 0."""
    log_weights = jnp.where(real, log_weights, -jnp.inf)
    relative = log_weights - log_weights.max()
    size = jnp.exp(2 * logsumexp(relative) - logsumexp(2 * relative))
    return jnp.where(jnp.isneginf(log_weights.max()), 0, size)
