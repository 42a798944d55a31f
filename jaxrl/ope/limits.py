"""The least and the most that the rewards allow."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

Range = tuple[float, float]

_PARTS, _GAPS = 8, 4


class Limits(struct.PyTreeNode):
    """Arrays [2], of a low and a high end. They are infinite if the logs give no hint of them.

    Attributes:
      rewards: what one step can earn.
      unseen: how far the ends of a given range lie beyond the logged rewards, if they are finite.
    """

    rewards: jax.Array
    unseen: jax.Array

    @classmethod
    def of(
        cls, rewards: jax.Array, given: Range | None, ends_early: jax.Array, trials: jax.Array
    ) -> Self:
        """From the logged `rewards` of so many `trials`, unless their range is `given`."""
        rewards = jax.lax.stop_gradient(rewards)
        logged = jnp.stack([rewards.min(), rewards.max()])
        ends = logged + _beyond(rewards, *logged) if given is None else jnp.asarray(given, float)
        unseen = jnp.where(jnp.isfinite(ends) & (given is not None), ends - logged, 0)
        with_zero = jnp.stack([jnp.minimum(ends[0], 0), jnp.maximum(ends[1], 0)])
        ends = jnp.where(ends_early, with_zero, ends)  # which is what follows an end
        is_unknown = (given is None) & ((ends[0] == ends[1]) | (trials < 2))
        return cls(jnp.where(is_unknown, jnp.array([-jnp.inf, jnp.inf]), ends), unseen)


def _beyond(rewards: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """How far rewards may pass the logged extremes.

    An extreme that recurs is a bound. Otherwise the tail may go on, by a multiple of how much the
    extremes of equal parts of the logs differ, as in Robson and Whitlock (1964).
    """
    parts = min(_PARTS, len(rewards))
    dealt = rewards[: len(rewards) // parts * parts].reshape(-1, parts)
    gaps = jnp.stack([low - dealt.min(axis=0).max(), high - dealt.max(axis=0).min()])
    counts = jnp.stack([jnp.sum(rewards == low), jnp.sum(rewards == high)])
    is_binary = (counts.sum() == len(rewards)) & (counts.max() > 1)
    return jnp.where((counts == 1) & ~is_binary, _GAPS * gaps, 0)
