"""What every learner wants to know of a rollout."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxrl._core import sharding, trees
from jaxrl._core.types import Observation, PyTree
from jaxrl.agents.base import Metrics
from jaxrl.batch import SampleBatch
from jaxrl.policies import MLPPolicy
from jaxrl.policies.layout import flatten

_RUNAWAY = 1e10  # where MuJoCo, too, takes a value to have diverged

NO_ENVS: dict[str, Any] = {"carry": None, "returns": None, "key": None}
"""The fields of a state that has no environments of its own."""


def shard_state(state: PyTree, mesh: Mesh | None) -> PyTree:
    """Each device has its own environments, and a copy of all else."""
    carry, returns = sharding.shard((state.carry, state.returns), mesh)
    shared = sharding.replicate(state.replace(carry=None, returns=None), mesh)
    return shared.replace(carry=carry, returns=returns)


def usable_rows(batch: SampleBatch) -> jax.Array:
    """bool [num_envs, num_steps]: the rows of a rollout that a learner should learn from.

    That leaves out an episode that diverged, whose values are huge long before it ends.
    """

    def spread_back(is_doomed: jax.Array, step: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        ended, diverged = step
        is_doomed = jnp.where(ended, diverged, is_doomed)
        return is_doomed, is_doomed

    steps = (batch["terminateds"] | batch["truncateds"]).T, batch["diverged"].T
    doomed = jax.lax.scan(spread_back, jnp.zeros_like(steps[0][0]), steps, reverse=True)[1].T
    for x in jax.tree.leaves((batch["obs"], batch["rewards"])):  # its end may be in the next batch
        doomed |= (jnp.abs(x.astype(float)) > _RUNAWAY).reshape(*batch.shape, -1).any(axis=-1)
    return ~doomed


def normalize_by(policy: MLPPolicy, observations: Observation, valid: jax.Array) -> MLPPolicy:
    """Shows its normaliser the `valid` ones of these observations [num_envs, num_steps]."""
    vectors = jax.vmap(jax.vmap(functools.partial(flatten, policy.layout)))(observations)
    seen = vectors.reshape(valid.size, -1), valid.ravel()
    return policy.replace(normalizer=policy.normalizer.update(*seen))


def nan_unless_finite(weights: PyTree, losses: Metrics) -> Metrics:
    """NaN for each loss if a weight is not finite. No row is usable then, so they would be 0."""
    is_finite = trees.all_finite(weights)
    return {name: jnp.where(is_finite, x, jnp.nan) for name, x in losses.items()}


def episode_metrics(returns: jax.Array, batch: SampleBatch) -> tuple[jax.Array, Metrics]:
    """Keeps count of returns across rollouts.

    Args:
      returns: [num_envs], the rewards so far of the episodes under way. Start with zeros.
      batch: the next rollout, [num_envs, num_steps].

    Returns:
      `returns` after `batch`, and the metrics `episodes` (how many ended), `episode_return` (their
      mean, or NaN if none did) and `diverged`.
    """

    def add(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        reward, ended = step
        return jnp.where(ended, 0, total + reward), jnp.where(ended, total + reward, 0)

    ended = batch["terminateds"] | batch["truncateds"]
    returns, finished = jax.lax.scan(add, returns, (batch["rewards"].T, ended.T))
    return returns, {
        "episodes": ended.sum(),
        "episode_return": finished.sum() / ended.sum(),
        "diverged": batch["diverged"].sum(),
    }
