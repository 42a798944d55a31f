"""Episodes that were cut off before the horizon, and the weights that make up for them.

At each step, the episodes that go on stand in for those that are cut there, as in Kaplan and
Meier's estimator. That is consistent if the cuts have nothing to do with how episodes are going.
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.batch import SampleBatch
from jaxrl.ope.episodes import Episodes, ended, flag


def terminated(batch: SampleBatch, episodes: Episodes) -> jax.Array:
    """For each arranged row, whether no reward can follow it."""
    truncated = flag(batch, "truncateds")
    flags = flag(batch, "terminateds") | flag(batch, "diverged") | flag(batch, "dones") & ~truncated
    if batch.keys() & {"terminateds", "dones"}:
        # Logs that never flag an end hold whole episodes, unless they are as even as a rollout's.
        is_whole = ~ended(batch).any() & jnp.any(
            episodes.is_last & (episodes.step < episodes.step.max())
        )
    else:
        is_whole = ~episodes.arrange(truncated)
    return episodes.arrange(flags) | episodes.is_last & is_whole


class Censoring(struct.PyTreeNode):
    """Arrays have the shape [rows], arranged by episode.

    Attributes:
      is_cut: the row is its episode's last, although more was to come before the horizon.
      continuation: how many episodes the next step stands for, for each that this one does. It is
        0 on a cut row, and 1 where nothing follows.
      log_weights: the log of the product of the episode's continuations before this row.
      shares: 1 over the number of episodes that outlive the row's step, cut or not.
    """

    is_cut: jax.Array
    continuation: jax.Array
    log_weights: jax.Array
    shares: jax.Array

    @classmethod
    def of(cls, batch: SampleBatch, episodes: Episodes) -> Self:
        step, size = episodes.step, len(episodes.step)
        lives_on = ~terminated(batch, episodes) & (step < episodes.horizon - 1)
        is_cut = lives_on & episodes.is_last

        def weigh() -> tuple[jax.Array, ...]:
            flags = jnp.stack([lives_on, is_cut], axis=1).astype(float)
            alive, cut = jax.ops.segment_sum(flags, step, size)[step].T
            ratios = jnp.where(lives_on & ~is_cut, alive / jnp.maximum(alive - cut, 1), 1)
            log_weights = episodes.cumsum(jnp.log(ratios)) - jnp.log(ratios)
            return jnp.where(is_cut, 0, ratios), log_weights, 1 / jnp.maximum(alive, 1)

        uncut = jnp.ones(size), jnp.zeros(size), jnp.zeros(size)
        return cls(is_cut, *jax.lax.cond(is_cut.any(), weigh, lambda: uncut))

    def balance(self, terms: jax.Array, episodes: Episodes) -> jax.Array:
        """Weighted `terms` [rows, columns] with the same total, as a bootstrap should see them.

        A cut episode is credited with the mean of what follows, at the cost of its stand-ins.
        Otherwise a resample would take the luck of the cuts for variation among the episodes.
        """
        step, size = episodes.step, len(terms)

        def credit() -> jax.Array:
            by_step = jax.ops.segment_sum(terms, step, size)
            later = (by_step.sum(axis=0, keepdims=True) - jnp.cumsum(by_step, axis=0))[step]
            has_stand_ins = step < step.max()
            owed = jnp.where(has_stand_ins, (1 - self.continuation) * self.shares, 0)
            return terms + owed[:, None] * later

        return jax.lax.cond(self.is_cut.any(), credit, lambda: terms)
