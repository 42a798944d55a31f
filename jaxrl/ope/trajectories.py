"""The logs, arranged as an estimator's formula takes them."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import xlogy
from jax.typing import ArrayLike

from jaxrl._core.types import PyTree
from jaxrl.batch import SampleBatch
from jaxrl.ope.censoring import Censoring
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.limits import Limits, Range


class Cover(struct.PyTreeNode):
    """Scalars on how well the logs cover a target. Where they do, ratios and weights average 1.

    Attributes:
      ess: Kish's effective number of the episodes that were not cut off, by their last weights.
      mean_ratio: over single steps, with its standard error `ratio_error`.
      mean_weight: of whole episodes, with its standard error `weight_error`.
      untried: the target's mean chance, at a step, of a choice that the logs never make there.
      are_points: whether the logs' continuous actions seem to have had no noise, and so no density.
    """

    ess: jax.Array
    mean_ratio: jax.Array
    ratio_error: jax.Array
    mean_weight: jax.Array
    weight_error: jax.Array
    untried: jax.Array
    are_points: jax.Array


class Trajectories(struct.PyTreeNode):
    """The logs as a formula takes them. Arrays have the shape [rows], arranged by `episodes`.

    Attributes:
      batch: flat, and in its own order. `take` arranges its columns.
      gamma: the discount, a scalar.
      value_range: [2]: the least and the most that an episode can earn.
      log_discounts: the log of `gamma ** step`, and -inf beyond the horizon.
      log_weights: the log of the product of the episode's probability ratios so far.
      placeholder: whether the action stands in for one that was not finite.
      cover: what the weights show, if there are any.
    """

    batch: SampleBatch
    episodes: Episodes
    censoring: Censoring
    limits: Limits
    gamma: jax.Array
    value_range: jax.Array
    rewards: jax.Array
    log_discounts: jax.Array
    log_weights: jax.Array
    placeholder: jax.Array
    cover: Cover | None = None

    @classmethod
    def of(
        cls,
        batch: SampleBatch,
        gamma: ArrayLike,
        horizon: ArrayLike | None = None,
        reward_range: Range | None = None,
    ) -> Self:
        """Arranges a table or a rollout, with weights of 1."""
        episodes, gamma = Episodes.find(batch, horizon), jnp.asarray(gamma, float)
        rewards, zeros = episodes.arrange(batch["rewards"].astype(float)), jnp.zeros(batch.count)
        is_counted = episodes.step < episodes.horizon
        log_discounts = jnp.where(is_counted, xlogy(episodes.step, gamma), -jnp.inf)
        censoring, is_early = Censoring.of(batch, episodes), episodes.step < episodes.horizon - 1
        ends_early = jnp.any(episodes.is_last & ~censoring.is_cut & is_early)
        limits = Limits.of(rewards, reward_range, ends_early, episodes.trials()[1])
        values = limits.rewards * jax.lax.stop_gradient(geometric_sum(gamma, episodes.horizon))
        parts = batch.flatten(), episodes, censoring, limits, gamma, values
        return cls(*parts, rewards, log_discounts, zeros, zeros != 0)

    @property
    def discounted_rewards(self) -> jax.Array:
        """[rows]: each episode's sum of these is its return."""
        return self.rewards * jnp.exp(self.log_discounts)

    @property
    def is_end(self) -> jax.Array:
        """[rows]: whether the row is the last of an episode that was not cut off."""
        return self.episodes.is_last & ~self.censoring.is_cut

    @property
    def span(self) -> jax.Array:
        """The return of a reward of 1 at every step up to the horizon."""
        return geometric_sum(self.gamma, self.episodes.horizon)

    def balanced(self, terms: jax.Array) -> jax.Array:
        """Weighted `terms` [rows, ...] with the same total, as a bootstrap should see them."""
        columns = terms.reshape(len(terms), -1)
        return self.censoring.balance(columns, self.episodes).reshape(terms.shape)

    def bare(self) -> Self:
        """Without the batch, for a stage that is then compiled once for batches of any columns."""
        return self.replace(batch=None)

    def take(self, column: str, rows: jax.Array | slice = slice(None)) -> PyTree:
        """A column of the batch, such as "obs", at the arranged `rows`."""
        numbers = self.episodes.order[rows]
        return jax.tree.map(lambda x: x[numbers], self.batch[column])


def geometric_sum(ratio: float | jax.Array, terms: jax.Array) -> jax.Array:
    """1 + ratio + ..., with so many terms."""
    is_one = ratio == 1
    total = (1 - ratio ** terms.astype(float)) / jnp.where(is_one, 1, 1 - ratio)
    return jnp.where(is_one, terms, total)
