"""Distributions over one action. `log_prob` and `entropy` are one scalar for the whole action."""

from __future__ import annotations

import abc
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxrl import trees
from jaxrl.spaces import ScalableBoxActionSpace

__all__ = ["Categorical", "Distribution", "Normal", "Scaled", "SquashedNormal"]

_EDGE = 1e-4  # of the half-range: nearer a bound than this, float32 cannot invert tanh
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(64)


class Distribution(trees.Base, abc.ABC):
    @abc.abstractmethod
    def log_prob(self, action: ArrayLike) -> jax.Array:
        """The log of the probability, or of the density, of `action`."""

    @abc.abstractmethod
    def sample(self, key: jax.Array) -> jax.Array:
        """One random action."""

    @abc.abstractmethod
    def mode(self) -> jax.Array:
        """The action to take when not exploring."""

    @abc.abstractmethod
    def entropy(self) -> jax.Array:
        """In nats."""


class Categorical(Distribution):
    """An integer below `logits.shape[-1]`. Any leading axes are independent parts of the action."""

    logits: jax.Array

    def log_prob(self, action: ArrayLike) -> jax.Array:
        log_probs = self._log_probs()
        chosen = _one_action(action, log_probs.shape[:-1])[..., None]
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

    def _mean(self, values: jax.Array) -> jax.Array:
        """Of a value for each choice. That of an impossible choice need not be finite."""
        chances = jnp.exp(self._log_probs())
        return _over_choices(jnp.add, chances * jnp.where(chances == 0, 0, values))


class Normal(Distribution):
    """Independent normal coordinates."""

    loc: jax.Array
    scale: jax.Array

    def log_prob(self, action: ArrayLike) -> jax.Array:
        loc, scale = _broadcast(self.loc, self.scale)
        return norm.logpdf(_one_action(action, loc.shape), loc, scale).sum()

    def sample(self, key: jax.Array) -> jax.Array:
        loc, scale = _broadcast(self.loc, self.scale)
        return loc + scale * jax.random.normal(key, loc.shape, loc.dtype)

    def mode(self) -> jax.Array:
        return _broadcast(self.loc, self.scale)[0]

    def entropy(self) -> jax.Array:
        _, scale = _broadcast(self.loc, self.scale)
        return jnp.sum(jnp.log(scale) + math.log(2 * math.pi * math.e) / 2)


class SquashedNormal(Distribution):
    """`Normal(loc, scale)` passed through tanh, and stretched to `[low, high]`.

    Samples pile up at a bound, where rounding hides which normal value they came from. So
    within 1e-4 of the half-range from a bound, `log_prob` gives the mean density over that
    strip. It stays finite, and importance ratios stay right. `mode` is the image of `loc`.
    """

    loc: jax.Array
    scale: jax.Array
    low: jax.Array
    high: jax.Array

    def log_prob(self, action: ArrayLike) -> jax.Array:
        loc, scale, low, high = self._parameters()
        action, space = _one_action(action, loc.shape), self._space()
        unit = space.unscale_action_values(action)
        raw = jnp.arctanh(jnp.clip(unit, _EDGE - 1, 1 - _EDGE))

        inside = norm.logpdf(raw, loc, scale) - log_tanh_slope(raw)
        at_edge = log_ndtr(jnp.sign(unit) * (loc - raw) / scale) - math.log(_EDGE)
        log_density = jnp.where(jnp.abs(unit) < 1 - _EDGE, inside, at_edge)
        is_outside = (action < low) | (action > high)
        return jnp.where(is_outside, -jnp.inf, log_density).sum() - space.log_jacobian()

    def sample(self, key: jax.Array) -> jax.Array:
        return self._squash(Normal(*self._parameters()[:2]).sample(key))

    def mode(self) -> jax.Array:
        return self._squash(self._parameters()[0])

    def entropy(self) -> jax.Array:
        """There is no closed form, so this uses Gauss-Hermite quadrature."""
        loc, scale, _, _ = self._parameters()
        nodes, weights = jnp.asarray(_NODES, loc.dtype), jnp.asarray(_WEIGHTS / _WEIGHTS.sum())
        slopes = jax.vmap(lambda node: log_tanh_slope(loc + scale * node).sum())(nodes)
        stretch = self._space().log_jacobian()
        return Normal(loc, scale).entropy() + jnp.sum(weights * slopes) + stretch

    def _parameters(self) -> list[jax.Array]:
        return _broadcast(self.loc, self.scale, self.low, self.high)

    def _space(self) -> ScalableBoxActionSpace:
        loc, _, low, high = self._parameters()
        return ScalableBoxActionSpace._between((-1, 1), (low, high), loc)

    def _squash(self, raw: jax.Array) -> jax.Array:
        space = self._space()
        return space.scale_action_values(space.clip_action_to_space(jnp.tanh(raw)))


class Scaled(Distribution):
    """The actions of `distribution`, which lie in the units of `space`, after it scales them."""

    distribution: Distribution
    space: ScalableBoxActionSpace

    def log_prob(self, action: ArrayLike) -> jax.Array:
        unscaled = self.space.unscale_action_values(_one_action(action, self.space.shape))
        return self.distribution.log_prob(unscaled) - self.space.log_jacobian()

    def sample(self, key: jax.Array) -> jax.Array:
        return self.space.scale_action_values(self.distribution.sample(key))

    def mode(self) -> jax.Array:
        return self.space.scale_action_values(self.distribution.mode())

    def entropy(self) -> jax.Array:
        return self.distribution.entropy() + self.space.log_jacobian()


class Joint(Distribution):
    """A dict of actions by agent, each drawn independently from that agent's part."""

    parts: dict[Any, Distribution]

    def log_prob(self, action: Any) -> jax.Array:
        return jnp.stack([x.log_prob(action[agent]) for agent, x in self.parts.items()]).sum()

    def sample(self, key: jax.Array) -> Any:
        keys = zip(sorted(self.parts), jax.random.split(key, len(self.parts)), strict=True)
        return {agent: self.parts[agent].sample(key) for agent, key in keys}

    def mode(self) -> Any:
        return {agent: part.mode() for agent, part in self.parts.items()}

    def entropy(self) -> jax.Array:
        return jnp.stack([part.entropy() for part in self.parts.values()]).sum()


def _over_choices(combine: Any, x: jax.Array) -> jax.Array:
    """Reduces the last axis. On a CPU, XLA takes three times as long if that is short."""
    if x.shape[-1] > 16:
        return combine.reduce(x, axis=-1)
    return functools.reduce(combine, jnp.unstack(x, axis=-1))


def log_tanh_slope(x: jax.Array) -> jax.Array:
    """log(1 - tanh(x)^2), in a form that does not cancel."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


def _broadcast(*parameters: ArrayLike) -> list[jax.Array]:
    return jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in parameters))


def _one_action(action: ArrayLike, shape: tuple[int, ...]) -> jax.Array:
    action = jnp.asarray(action)
    if action.shape != shape and not action.size == math.prod(shape) == 1:
        raise ValueError(
            f"The action has shape {action.shape}, but the distribution's have {shape}. "
            "`log_prob` takes one action; use `jax.vmap` for a batch."
        )
    return action.reshape(shape)
