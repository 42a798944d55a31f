"""What every estimator offers."""

from __future__ import annotations

import abc
from typing import Any, Self

import jax
from flax import struct

from jaxrl._core import trees
from jaxrl.batch import SampleBatch, schema
from jaxrl.distributions import Distribution
from jaxrl.multi_agent.batch import MultiAgentBatch
from jaxrl.ope import target
from jaxrl.policies import Policy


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
    def estimate(
        self, batch: SampleBatch | MultiAgentBatch, key: jax.Array | None = None
    ) -> dict[str, jax.Array]:
        """Scalars by name, from a table of rows or a rollout."""

    def train(
        self, batch: SampleBatch | MultiAgentBatch, key: jax.Array | None = None
    ) -> tuple[Self, dict[str, jax.Array]]:
        """The estimator fitted to `batch`, and metrics. One with no model is unchanged."""
        return self, {}

    def convert_ma_batch_to_sample_batch(self, batch: SampleBatch | MultiAgentBatch) -> SampleBatch:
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

    def check_action_prob_in_batch(self, batch: SampleBatch | MultiAgentBatch) -> None:
        """Raises `ValueError` unless the batch says how likely its actions were."""
        batch = self.convert_ma_batch_to_sample_batch(batch)
        if "action_logp" not in batch and "action_prob" not in batch:
            raise ValueError(
                "Off-policy estimation needs the probability with which each logged action was "
                "taken, but the batch has neither an 'action_logp' nor an 'action_prob' column. "
                "Without them, use ModelBased, DirectMethod, or `behavior=FittedBehavior()`."
            )

    def action_log_likelihood(self, batch: SampleBatch | MultiAgentBatch) -> jax.Array:
        """The log-probability that `policy` gives each logged action, with the batch's shape."""
        batch = self.convert_ma_batch_to_sample_batch(batch)
        rows = batch.flatten()
        log_prob = jax.vmap(lambda obs, action: self._distribution(obs).log_prob(action))
        return log_prob(rows["obs"], rows["actions"]).reshape(batch.shape)

    def _distribution(self, observation: Any) -> Distribution:
        distribution = self.policy.distribution(observation)
        return target.adjust(distribution, self.deterministic, self.epsilon_greedy)
