"""What every estimator offers, and the checks and results that surround each one's formula."""

import abc
import functools
import math
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import logsumexp

from jaxrl._core import trees
from jaxrl.batch import SampleBatch, schema
from jaxrl.multi_agent.batch import MultiAgentBatch
from jaxrl.ope import action_values
from jaxrl.ope.episodes import Trajectories
from jaxrl.ope.faults import Faults, RowError
from jaxrl.ope.models import FittedModel, Metrics
from jaxrl.ope.target import TargetPolicy
from jaxrl.policies import Policy

Batch = SampleBatch | MultiAgentBatch
Results = dict[str, jax.Array]

_RANGES = {
    **dict.fromkeys(("gamma", "epsilon_greedy", "confidence"), (0, 1)),
    **dict.fromkeys(("num_action_samples", "num_rollouts", "max_weight"), (1, math.inf)),
    "num_resamples": (0, math.inf),
}


class OffPolicyEstimator(trees.Base, abc.ABC):
    """Estimates the expected return of `policy`, discounted by `gamma`, over the logged horizon.

    Attributes:
      deterministic: evaluate the policy's mode, and not its samples.
      epsilon_greedy: the chance that a discrete action is replaced by a uniformly random one.
    """

    policy: Policy
    gamma: float
    deterministic: bool = struct.field(pytree_node=False, default=False, kw_only=True)
    epsilon_greedy: float | None = struct.field(default=None, kw_only=True)

    @abc.abstractmethod
    def estimate(self, batch: Batch, key: jax.Array | None = None) -> Results:
        """Scalars by name, from a table of rows or a rollout. `v_target` is the estimate."""

    def train(self, batch: Batch, key: jax.Array | None = None) -> tuple[Self, Metrics]:
        """The estimator fitted to `batch`, and metrics. One with no model is unchanged."""
        return self, {}

    @property
    def target_policy(self) -> TargetPolicy:
        """`policy`, with `deterministic` and `epsilon_greedy` applied."""
        epsilon = self.epsilon_greedy
        is_off = isinstance(epsilon, int | float) and not epsilon  # RLlib's default is 0
        return TargetPolicy(self.policy, self.deterministic, None if is_off else epsilon)

    @staticmethod
    def convert_ma_batch_to_sample_batch(batch: Batch) -> SampleBatch:
        """The rows of `default_policy`. A batch with any other policy raises `ValueError`."""
        if not isinstance(batch, MultiAgentBatch):
            return batch
        if (policies := list(batch.policy_batches)) != [schema.DEFAULT_POLICY_ID]:
            raise ValueError(
                f"Off-policy estimation takes a multi-agent batch only if its one policy is "
                f"{schema.DEFAULT_POLICY_ID!r}, and this one has {policies}. To evaluate all the "
                "agents together, use a JointPolicy and its `joint_batch`."
            )
        return batch.policy_batches[schema.DEFAULT_POLICY_ID]

    def check_action_prob_in_batch(self, batch: Batch) -> None:
        """Raises `ValueError` unless the batch says how likely its actions were."""
        batch = self.convert_ma_batch_to_sample_batch(batch)
        if "action_logp" not in batch and "action_prob" not in batch:
            raise ValueError(
                "Off-policy estimation needs the probability with which each logged action was "
                "taken, but the batch has neither an 'action_logp' nor an 'action_prob' column. "
                "Without them, use ModelBased, DirectMethod, or `behavior=FittedBehavior()`."
            )

    def action_log_likelihood(self, batch: Batch) -> jax.Array:
        """The log-probability that `policy` gives each logged action, with the batch's shape."""
        batch = self.convert_ma_batch_to_sample_batch(batch)
        rows, act = batch.flatten(), self.target_policy.distribution
        log_prob = jax.vmap(lambda obs, action: act(obs).log_prob(action))
        return log_prob(rows["obs"], rows["actions"]).reshape(batch.shape)


class ReturnEstimator(OffPolicyEstimator):
    """An estimator that checks its logs and trains its models. A subclass writes `evaluate`.

    Attributes:
      confidence: the chance that the interval is meant to hold the true value.
      num_resamples: of the bootstrap. With 0, the results have no interval.
    """

    confidence: float = struct.field(default=0.95, kw_only=True)
    num_resamples: int = struct.field(pytree_node=False, default=1000, kw_only=True)

    @abc.abstractmethod
    def evaluate(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        """Computes the estimate, under `jit`.

        Returns:
          Scalars by name: `v_target` and, for an interval, `v_target_low` and `v_target_high`.
          Then, for each reason to refuse a row, such as "has no reward", a mask [rows].
        """

    def estimate(
        self, batch: Batch, key: jax.Array | None = None, *, resamples: bool = False
    ) -> Results:
        """Estimates the policy's value. Unusable rows raise `ValueError`, or under `jit` give NaN.

        Args:
          batch: the logs, as a table [rows] or a rollout [num_envs, num_steps].
          key: for the bootstrap and any sampled actions. The default is a fixed one.
          resamples: adds the bootstrap's values, `v_target_resamples` and `v_behavior_resamples`
            [num_resamples]. With one batch and key, they are paired across policies.

        Returns:
          Scalars: the estimate `v_target`, its interval `v_target_low` to `v_target_high`, the
          logs' own value `v_behavior`, the deviations `v_target_std` and `v_behavior_std` over
          episodes, `v_delta`, `v_gain`, and the effective sample size `ess`.
        """
        self.check(batch := self.convert_ma_batch_to_sample_batch(batch))
        self = self.replace(epsilon_greedy=self.target_policy.epsilon)
        results, error = self._estimate(batch, jax.random.key(0) if key is None else key, resamples)
        error.throw(batch)
        return results

    def train(self, batch: Batch, key: jax.Array | None = None) -> tuple[Self, Metrics]:
        """The estimator with each of its `models` fitted afresh to `batch`, and their metrics."""
        metrics: Metrics = {}
        for name, model in self.models().items():
            self.check(batch := self.convert_ma_batch_to_sample_batch(batch))
            model, more = model.train(batch, self.target_policy, self.gamma, key)
            self, metrics = self.replace(**{name: model}), metrics | more
        return self, metrics

    def models(self) -> dict[str, FittedModel]:
        """The fields that hold a `FittedModel`, by name, but for `policy`."""
        return {k: x for k, x in vars(self).items() if isinstance(x, FittedModel) and k != "policy"}

    def check(self, batch: SampleBatch) -> None:
        """Raises for a bad option or a missing column. It runs before any work, outside `jit`."""
        if missing := [name for name in schema.REQUIRED if name not in batch]:
            raise ValueError(f"The batch lacks these columns: {', '.join(missing)}.")
        if not batch.count:
            raise ValueError("The batch has no rows.")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name, None)
            if not isinstance(value, jax.core.Tracer | None) and not low <= value <= high:
                raise ValueError(f"{name} must be between {low} and {high}, not {value}.")
        if hasattr(self, "q_model"):
            action_values.check(self.q_model)

    def arrange(self, batch: SampleBatch) -> tuple[Trajectories, Faults]:
        """What `evaluate` is given, and any rows to refuse. Every weight is 1."""
        return Trajectories.of(batch, self.gamma), {}

    @functools.partial(jax.jit, static_argnums=3)
    def _estimate(
        self, batch: SampleBatch, key: jax.Array, resamples: bool
    ) -> tuple[Results, RowError]:
        logs, faults = self.arrange(batch)
        (results, more_faults), episodes = self.evaluate(logs, key), logs.episodes
        results = {k: x for k, x in results.items() if resamples or not k.endswith("_resamples")}
        v_behavior, v_behavior_std = episodes.moments_of_sums(logs.discounted_rewards)
        v_delta = results["v_target"] - v_behavior
        last_weights = jnp.where(episodes.is_last, logs.log_weights, 0)
        results |= {"v_behavior": v_behavior, "v_behavior_std": v_behavior_std, "v_delta": v_delta}
        results["v_gain"] = 1 + v_delta / jnp.maximum(jnp.abs(v_behavior), 1e-8)
        results["ess"] = episodes.describe(last_weights, _effective_sample_size)
        error = RowError.find(logs.batch, episodes, faults | more_faults)
        return error.nan_if_failed(results), error


def _effective_sample_size(log_weights: jax.Array, real: jax.Array) -> jax.Array:
    """Kish's (sum w)^2 / sum w^2, or 0 if every weight is 0."""
    log_weights = jnp.where(real, log_weights, -jnp.inf)
    relative = log_weights - log_weights.max()
    size = jnp.exp(2 * logsumexp(relative) - logsumexp(2 * relative))
    return jnp.where(jnp.isneginf(log_weights.max()), 0, size)
