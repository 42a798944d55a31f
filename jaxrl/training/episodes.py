"""Plans rollouts that together hold any number of whole episodes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from jaxrl import multi_agent
from jaxrl._core.types import EnvLike
from jaxrl.agents.hyperparameters import check_count
from jaxrl.batch import SampleBatch, rollouts
from jaxrl.control import Environment, wrapper_specs
from jaxrl.control.environment import MOST_STEPS
from jaxrl.multi_agent import JointPolicy, MultiAgentEnvironment
from jaxrl.policies import Policy
from jaxrl.training import tasks

AT_ONCE = 256  # episodes
_ENDLESS = 1000  # of the task's steps, at which an episode without a time limit is cut


class Part(NamedTuple):
    """A rollout of `num_envs`, of which the first `wanted` count. `done` came before it."""

    key: jax.Array
    num_envs: int
    wanted: int
    done: int


def parts(key: jax.Array, episodes: int) -> Iterator[Part]:
    """All have one size, so they share a compiled program."""
    size = math.ceil(episodes / math.ceil(episodes / AT_ONCE))
    for done in range(0, episodes, size):
        yield Part(jax.random.fold_in(key, done), size, min(size, episodes - done), done)


def horizon(env: EnvLike, steps: int | None) -> int:
    """The most steps of `env` in an episode, if it is cut after `steps`."""
    simulated = tasks.unsplit(env)
    limit = simulated.step_limit if isinstance(simulated, Environment) else MOST_STEPS
    if steps is not None:
        check_count("steps", steps)
        return min(steps, limit)
    repeat = wrapper_specs.action_repeat(wrapper_specs.of(env))
    return limit if limit * repeat < MOST_STEPS else math.ceil(_ENDLESS / repeat)


def rollout(
    env: EnvLike,
    policy: Policy,
    key: jax.Array,
    num_envs: int,
    num_steps: int,
    deterministic: bool,
) -> dict[str, SampleBatch]:
    """By policy, a batch [num_envs * its agents, num_steps]. A lone agent's policy has no id."""
    if not isinstance(env, MultiAgentEnvironment):
        return {"": rollouts.rollout(env, policy, key, num_envs, num_steps, deterministic)}
    joint = cast(JointPolicy, policy)  # which `rollout` checks
    batch = multi_agent.rollout(env, joint, key, num_envs, num_steps, deterministic)
    return dict(batch.policy_batches)


def in_first_episode(batch: SampleBatch) -> jax.Array:
    """Which rows of a rollout belong to their environment's first episode."""
    return batch["t"] == jnp.arange(batch.shape[1])[None]
