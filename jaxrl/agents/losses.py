"""The formulas that the learners use."""

from __future__ import annotations

from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def generalized_advantages(
    rewards: jax.Array,
    discounts: jax.Array,
    values: jax.Array,
    next_values: jax.Array,
    continues: jax.Array,
    lambda_: ArrayLike,
) -> jax.Array:
    """GAE along one environment's steps. All arrays have shape [steps].

    `next_values` are those of the true next observations, so a time limit, whose discount is
    not 0, bootstraps. `continues` is false where the next row must not be looked at.
    """
    chex.assert_rank(rewards, 1)
    chex.assert_equal_shape([rewards, discounts, values, next_values, continues])
    errors = rewards + discounts * next_values - values
    decays = jnp.where(continues, discounts * lambda_, 0)

    def accumulate(later: jax.Array, step: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, decay = step
        advantage = error + decay * later
        return advantage, advantage

    return jax.lax.scan(accumulate, jnp.zeros_like(errors[0]), (errors, decays), reverse=True)[1]


def clipped_surrogate(log_ratio: jax.Array, advantage: jax.Array, clip: ArrayLike) -> jax.Array:
    """PPO's policy loss, for each row."""
    chex.assert_equal_shape([log_ratio, advantage])
    ratio = jnp.exp(jnp.minimum(log_ratio, 20))
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def soft_target(
    reward: jax.Array,
    discount: jax.Array,
    next_values: Sequence[jax.Array],
    next_logp: jax.Array,
    temperature: ArrayLike,
) -> jax.Array:
    """SAC's target for one row, from two critics' values of an action drawn at the next step."""
    chex.assert_equal_shape([reward, discount, *next_values, next_logp])
    return reward + discount * (jnp.minimum(*next_values) - temperature * next_logp)


def masked_mean(x: jax.Array, valid: jax.Array) -> jax.Array:
    chex.assert_equal_shape([x, valid])
    return jnp.where(valid, x, 0).sum() / jnp.maximum(valid.sum(), 1)
