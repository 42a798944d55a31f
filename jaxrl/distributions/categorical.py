"""The distribution over discrete actions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxrl.distributions.base import Distribution, as_action


class Categorical(Distribution):
    """Over integers [...] from 0 to n - 1, drawn independently from `logits` [..., n].

    Attributes:
      legal: bool [..., n], if some choices are ruled out, and not merely unwanted. Their logits
        must be -inf. An estimator's `epsilon_greedy` does not explore them.
    """

    logits: jax.Array
    legal: jax.Array | None = struct.field(default=None, kw_only=True)

    def log_prob(self, action: ArrayLike) -> jax.Array:
        log_probs = self._log_probs()
        chosen = as_action(action, log_probs.shape[:-1])[..., None]
        choices = jnp.broadcast_to(jnp.arange(log_probs.shape[-1]), log_probs.shape)
        return _over_choices(jnp.maximum, jnp.where(choices == chosen, log_probs, -jnp.inf)).sum()

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, jnp.asarray(self.logits))

    def mode(self) -> jax.Array:
        return jnp.argmax(jnp.asarray(self.logits), axis=-1)

    def entropy(self) -> jax.Array:
        log_probs = self._log_probs()
        return -jnp.sum(jnp.exp(log_probs) * jnp.where(jnp.isneginf(log_probs), 0, log_probs))

    def _log_probs(self) -> jax.Array:
        logits = jnp.asarray(self.logits, float)
        shifted = logits - jax.lax.stop_gradient(_over_choices(jnp.maximum, logits))[..., None]
        return shifted - jnp.log(_over_choices(jnp.add, jnp.exp(shifted)))[..., None]

    def expectation(self, values: jax.Array) -> jax.Array:
        """The mean [...] of `values` [..., n]. That of an impossible choice need not be finite."""
        chances = jnp.exp(self._log_probs())
        return _over_choices(jnp.add, chances * jnp.where(chances == 0, 0, values))


def _over_choices(combine: Any, x: jax.Array) -> jax.Array:
    """Reduces the last axis. On a CPU, XLA takes three times as long if that is short."""
    if x.shape[-1] > 16:
        return combine.reduce(x, axis=-1)
    return functools.reduce(combine, jnp.unstack(x, axis=-1))
