"""The form that the estimators share: a mean, over episodes, of weighted sums over rows."""

from typing import Literal, Self

import chex
import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.ope import segments
from jaxrl.ope.faults import Faults
from jaxrl.ope.trajectories import Trajectories


class WeightedSum(struct.PyTreeNode):
    """The terms of an estimate. A row adds `baseline + discount * weight * value` to its episode.

    Arrays have the shape [rows], in the order of `Trajectories`.

    Attributes:
      step: rows with the same one have their weights normalised together.
      normalizer: whether a weight is divided by nothing, by the mean over all episodes, in which
        one that has ended keeps its last weight, or by the mean over those still running.
      faults: for each reason to refuse a row, a mask.
    """

    values: jax.Array
    baseline: jax.Array
    log_discounts: jax.Array
    log_weights: jax.Array
    step: jax.Array
    normalizer: Literal["none", "all", "running"] = struct.field(pytree_node=False, default="none")
    faults: Faults = struct.field(default_factory=dict)

    @classmethod
    def of(cls, logs: Trajectories, values: jax.Array, baseline: jax.Array | None = None) -> Self:
        """Gives `values` [rows] the discounts and weights of `logs`, and `baseline` none."""
        baseline = jnp.zeros_like(values) if baseline is None else baseline
        chex.assert_shape([values, baseline, logs.log_weights], logs.episodes.step.shape)
        log_weights = logs.log_weights + logs.censoring.log_weights
        return cls(values, baseline, logs.log_discounts, log_weights, logs.episodes.step)

    def log_means(self, logs: Trajectories) -> jax.Array:
        """For each step up to the number of rows, the log of what its weights are divided by."""
        size, last = len(self.step), self.step.max()

        def of_first(steps: int) -> jax.Array:
            totals = segment_logsumexp(self.log_weights, self.step, steps)
            if self.normalizer == "running":
                running = segments.totals(jnp.exp(logs.censoring.log_weights), self.step, steps)
                means = totals - jnp.log(jnp.maximum(running, 1))
            else:
                ended = segment_logsumexp(self.last_weights(logs), self.step + 1, steps)
                ended = segments.accumulate(_logaddexp, ended, jnp.arange(steps), last)
                means = _logaddexp(totals, ended) - jnp.log(logs.episodes.count)
            return jnp.pad(jnp.where(jnp.isneginf(means), 0, means), (0, size - steps))

        if self.normalizer not in ("none", "all", "running"):
            raise ValueError(f"normalizer is none, all or running, not {self.normalizer!r}.")
        if self.normalizer == "none":
            return jnp.zeros(size)
        return segments.with_room(last + 1, size, of_first)

    def last_weights(self, logs: Trajectories) -> jax.Array:
        """[rows]: the log of the weight on each whole episode's last row, and -inf elsewhere."""
        return jnp.where(logs.is_end, self.log_weights, -jnp.inf)

    def products(self, log_means: jax.Array) -> jax.Array:
        """`discount * weight * value`, which stays finite where its factors would not."""
        divisors = 0 if self.normalizer == "none" else _look_up(log_means, self.step)
        factors = jnp.exp(self.log_discounts + (self.log_weights - divisors))
        return jnp.where(self.values == 0, 0, self.values * factors)


def segment_logsumexp(x: jax.Array, ids: jax.Array, size: int) -> jax.Array:
    """Segments beyond `size` are left out."""
    peak = jax.lax.stop_gradient(jax.ops.segment_max(x, ids, size))
    peak = jnp.where(jnp.isfinite(peak), peak, 0)
    total = segments.totals(jnp.exp(x - _look_up(peak, ids)), ids, size)
    return jnp.where(total == 0, -jnp.inf, peak + jnp.log(jnp.where(total == 0, 1, total)))


def _look_up(table: jax.Array, places: jax.Array) -> jax.Array:
    return table.at[places].get(mode="clip", wrap_negative_indices=False)


def _logaddexp(a: jax.Array, b: jax.Array) -> jax.Array:
    """`jnp.logaddexp`, whose derivative is NaN where both are -inf."""
    return jnp.where(jnp.isneginf(a), b, jnp.logaddexp(jnp.where(jnp.isneginf(a), 0, a), b))
