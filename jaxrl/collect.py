"""Runs a policy in a batch of environments, and logs what happens."""

from __future__ import annotations

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import TimeStep, specs
from flax import struct

from jaxrl import lazy, trees
from jaxrl.batch import SampleBatch
from jaxrl.control import Environment
from jaxrl.policies import Policy

_ID_MASK = 2**31 - 1


class Carry(struct.PyTreeNode):
    """Where `unroll` left a batch of environments. Every leaf has a leading axis [num_envs]."""

    state: Any
    observation: Any
    t: jax.Array
    eps_id: jax.Array

    @classmethod
    def start(cls, env: Environment, key: jax.Array, num_envs: int) -> Self:
        """`num_envs` environments, each at the start of an episode."""
        if num_envs < 1:
            raise ValueError(f"num_envs must be at least 1, not {num_envs}.")
        reset_key, id_key = jax.random.split(key)
        state, timestep = jax.vmap(env.reset)(jax.random.split(reset_key, num_envs))
        return cls._first(state, timestep, id_key)

    @classmethod
    def _first(cls, state: Any, timestep: TimeStep, key: jax.Array) -> Self:
        # Ids count up from a random start. They never repeat within a collection, and two
        # collections of n episodes overlap with a chance of n in a billion.
        offsets = jnp.arange(len(timestep.reward), dtype=jnp.int32)
        first_id = jax.random.randint(key, (), 0, _ID_MASK, jnp.int32)
        t = jnp.zeros_like(offsets)
        return cls(state, timestep.observation, t, (first_id + offsets) & _ID_MASK)


@jax.jit(static_argnames=("num_envs", "num_steps", "deterministic"))
def rollout(
    env: Environment,
    policy: Policy,
    key: jax.Array,
    num_envs: int = 1024,
    num_steps: int = 1000,
    deterministic: bool = False,
) -> SampleBatch:
    """Transitions with axes [num_envs, num_steps], from fresh episodes. See `unroll`."""
    start_key, key = jax.random.split(key)
    return unroll(
        env, policy, Carry.start(env, start_key, num_envs), key, num_steps, deterministic
    )[1]


@jax.jit(static_argnames=("num_steps", "deterministic"))
def unroll(
    env: Environment,
    policy: Policy,
    carry: Carry | tuple[Any, TimeStep],
    key: jax.Array,
    num_steps: int = 32,
    deterministic: bool = False,
) -> tuple[Carry, SampleBatch]:
    """Continues from `carry`, and returns the next one with a batch [num_envs, num_steps].

    To begin, pass `Carry.start(...)` or the result of `jax.vmap(env.reset)`. Every row is a
    transition: a reset takes none, and `new_obs` is the true last observation of an episode.
    `actions` is what the policy chose; the environment gets it clipped to the action spec.
    If `deterministic`, that is the policy's mode, and its logged probability is 1.
    """
    if num_steps < 1:
        raise ValueError(f"num_steps must be at least 1, not {num_steps}.")
    id_key, key = jax.random.split(key)
    if not isinstance(carry, Carry):
        carry = Carry._first(*carry, id_key)
    num_envs = len(carry.t)
    transition = jax.vmap(functools.partial(_transition, env, policy, num_envs, deterministic))

    def step(carry: Carry, key: jax.Array) -> tuple[Carry, dict[str, Any]]:
        return transition(carry, jax.random.split(key, num_envs))

    carry, columns = jax.lax.scan(step, carry, jax.random.split(key, num_steps))
    return carry, SampleBatch(jax.tree.map(lambda x: x.swapaxes(0, 1), columns))


def _transition(
    env: Environment,
    policy: Policy,
    num_envs: int,
    deterministic: bool,
    carry: Carry,
    key: jax.Array,
) -> tuple[Carry, dict[str, Any]]:
    distribution = policy.distribution(carry.observation)
    action = distribution.mode() if deterministic else distribution.sample(key)
    logp = jnp.zeros(()) if deterministic else distribution.log_prob(action)
    state, timestep = env.step(carry.state, jax.tree.map(_clip, env.action_spec(), action))

    is_valid = trees.all_finite(action)
    logp = jnp.where(is_valid, logp, 0)
    terminated = timestep.last() & (timestep.discount == 0)
    row = {
        "obs": carry.observation,
        "actions": trees.zero_non_finite(action),
        "rewards": timestep.reward,
        "new_obs": timestep.observation,
        "terminateds": terminated,
        "truncateds": timestep.last() & ~terminated,
        "discounts": timestep.discount,
        "diverged": state.diverged,
        "eps_id": carry.eps_id,
        "t": carry.t,
        "action_logp": logp,
        "action_prob": jnp.exp(logp),
    }

    continued = (state, timestep.observation)
    state, observation = lazy.where_needed(timestep.last(), _restart, (env, key), continued)
    t = jnp.where(timestep.last(), 0, carry.t + 1)
    eps_id = jnp.where(timestep.last(), (carry.eps_id + num_envs) & _ID_MASK, carry.eps_id)
    return Carry(state, observation, t, eps_id), row


def _restart(env: Environment, action_key: jax.Array) -> tuple[Any, Any]:
    state, timestep = env.reset(jax.random.fold_in(action_key, _ID_MASK))
    return state, timestep.observation


def _clip(spec: specs.Array, action: jax.Array) -> jax.Array:
    """Leaves an infinite action as it is, for the environment to report."""
    if not isinstance(spec, specs.BoundedArray):
        return action
    low, high = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
    if jnp.shape(action) != spec.shape and not (jnp.ndim(action) == 0 and spec.shape == (1,)):
        raise ValueError(
            f"The policy's actions have shape {jnp.shape(action)}, but the spec has {spec.shape}."
        )
    return jnp.where(jnp.isfinite(action), jnp.clip(action, low, high), action)
