"""What every learner wants to know of a rollout."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxrl._core import sharding, trees
from jaxrl.agents.base import Metrics
from jaxrl.batch import SampleBatch
from jaxrl.policies import MLPPolicy
from jaxrl.policies.layout import flatten

_RUNAWAY = 1e10  # where MuJoCo, too, takes a value to have diverged

NOT_ACTING: dict[str, Any] = {"_carry": None, "_returns": None, "_key": None}
"""The fields of a state that has no environments of its own."""


def place(state: Any, mesh: Mesh | None) -> Any:
    """Each device has its own environments, and a copy of all else."""
    carry, returns = sharding.shard((state._carry, state._returns), mesh)
    shared = sharding.replicate(state.replace(_carry=None, _returns=None), mesh)
    return shared.replace(_carry=carry, _returns=returns)


def usable(batch: SampleBatch) -> jax.Array:
    """The rows that are no part of a divergence, whose values are huge long before it ends."""

    def spread_back(is_doomed: jax.Array, step: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        ended, diverged = step
        is_doomed = jnp.where(ended, diverged, is_doomed)
        return is_doomed, is_doomed

    steps = (batch["terminateds"] | batch["truncateds"]).T, batch["diverged"].T
    doomed = jax.lax.scan(spread_back, jnp.zeros_like(steps[0][0]), steps, reverse=True)[1].T
    for x in jax.tree.leaves((batch["obs"], batch["rewards"])):  # its end may be in the next batch
        doomed |= (jnp.abs(x.astype(float)) > _RUNAWAY).reshape(*batch.shape, -1).any(axis=-1)
    return ~doomed


def normalize_by(policy: MLPPolicy, observations: Any, valid: jax.Array) -> MLPPolicy:
    """Shows its normaliser the `valid` ones of these observations [num_envs, num_steps]."""
    vectors = jax.vmap(jax.vmap(functools.partial(flatten, policy.layout)))(observations)
    seen = vectors.reshape(valid.size, -1), valid.ravel()
    return policy.replace(normalizer=policy.normalizer.update(*seen))


def void_unless_finite(policy: MLPPolicy, losses: Metrics) -> Metrics:
    """NaN for each loss if a weight is not finite. No row is usable then, so they would be 0."""
    is_finite = trees.all_finite(policy)
    return {name: jnp.where(is_finite, x, jnp.nan) for name, x in losses.items()}


def episode_metrics(returns: jax.Array, batch: SampleBatch) -> tuple[jax.Array, Metrics]:
    """The returns of the episodes under way after `batch`, and metrics of those that ended."""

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
