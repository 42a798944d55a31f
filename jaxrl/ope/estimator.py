"""What every estimator offers."""

from __future__ import annotations

import abc
from typing import Self

import jax

from jaxrl import trees
from jaxrl.batch import SampleBatch
from jaxrl.policies import Policy


class OffPolicyEstimator(trees.Base, abc.ABC):
    """Estimates the expected return of `policy`, discounted by `gamma`, over the logged horizon."""

    policy: Policy
    gamma: float

    @abc.abstractmethod
    def estimate(self, batch: SampleBatch, key: jax.Array | None = None) -> dict[str, jax.Array]:
        """Scalars by name, from a table of rows or a rollout."""

    def train(
        self, batch: SampleBatch, key: jax.Array | None = None
    ) -> tuple[Self, dict[str, jax.Array]]:
        """The estimator fitted to `batch`, and metrics. One with no model is unchanged."""
        return self, {}

    def check_action_prob_in_batch(self, batch: SampleBatch) -> None:
        """Raises `ValueError` unless the batch says how likely its actions were."""
        if "action_logp" not in batch and "action_prob" not in batch:
            raise ValueError(
                "Off-policy estimation needs the probability with which each logged action was "
                "taken, but the batch has neither an 'action_logp' nor an 'action_prob' column."
            )

    def action_log_likelihood(self, batch: SampleBatch) -> jax.Array:
        """The log-probability that `policy` gives each logged action, with the batch's shape."""
        rows = batch.flatten()
        log_prob = jax.vmap(lambda obs, action: self.policy.distribution(obs).log_prob(action))
        return log_prob(rows["obs"], rows["actions"]).reshape(batch.shape)
