"""What every learner wants to know of a rollout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl._core import trees
from jaxrl._core.types import Observation, PyTree, Tree
from jaxrl.agents.base import Metrics
from jaxrl.batch import SampleBatch

_RUNAWAY = 1e10  # where MuJoCo, too, takes a value to have diverged

NO_ENVS: dict[str, Any] = {"carry": None, "returns": None, "key": None}
"""The fields of a state that has no environments of its own."""


def one_observation(batch: SampleBatch) -> Observation:
    """The shapes and types of one of a rollout's."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[2:], x.dtype), batch["obs"])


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


def normalize_by(state: Tree, observations: Observation, valid: jax.Array) -> Tree:
    """Shows a learner's normalisers the `valid` ones of `observations` [num_envs, num_steps]."""
    own: Any = state
    policy, normalizer = own.policy, own.critic_normalizer
    policy = policy.replace(normalizer=policy.view.update(policy.normalizer, observations, valid))
    normalizer = normalizer and own.critic.view.update(normalizer, observations, valid)
    return own.replace(policy=policy, critic_normalizer=normalizer)


def inputs(state: PyTree, observation: Observation) -> tuple[PyTree, PyTree]:
    """What a learner's policy is given for one observation, and its critic, unless it is that."""
    policy, view = state.policy, state.critic.view
    normalizer = state.critic_normalizer or policy.normalizer
    own = None if view == policy.view else view.inputs(normalizer, observation)
    return policy.inputs(observation), own


def critic_input(of_policy: PyTree, own: PyTree) -> PyTree:
    """From the results of `inputs`."""
    return of_policy[0] if own is None else own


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
