"""Distributions over continuous actions."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxrl.distributions.base import Distribution, as_action
from jaxrl.spaces import ScalableBoxActionSpace

_EDGE = 1e-4  # of the half-range: nearer a bound than this, float32 cannot invert tanh
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(64)


class Normal(Distribution):
    """A diagonal Gaussian. Mean `loc` and standard deviation `scale` broadcast to the action."""

    loc: jax.Array
    scale: jax.Array

    def log_prob(self, action: ArrayLike) -> jax.Array:
        loc, scale = _broadcast(self.loc, self.scale)
        return norm.logpdf(as_action(action, loc.shape), loc, scale).sum()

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
        action, space = as_action(action, loc.shape), self._space()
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
        return ScalableBoxActionSpace.between((-1, 1), (low, high), loc)

    def _squash(self, raw: jax.Array) -> jax.Array:
        space = self._space()
        return space.scale_action_values(space.clip_action_to_space(jnp.tanh(raw)))


class Scaled(Distribution):
    """The distribution of `space.scale_action_values(x)`, where `x` is from `distribution`."""

    distribution: Distribution
    space: ScalableBoxActionSpace

    def log_prob(self, action: ArrayLike) -> jax.Array:
        unscaled = self.space.unscale_action_values(as_action(action, self.space.shape))
        return self.distribution.log_prob(unscaled) - self.space.log_jacobian()

    def sample(self, key: jax.Array) -> jax.Array:
        return self.space.scale_action_values(self.distribution.sample(key))

    def mode(self) -> jax.Array:
        return self.space.scale_action_values(self.distribution.mode())

    def entropy(self) -> jax.Array:
        return self.distribution.entropy() + self.space.log_jacobian()


def log_tanh_slope(x: jax.Array) -> jax.Array:
    """log(1 - tanh(x)^2), in a form that does not cancel."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


def _broadcast(*parameters: ArrayLike) -> list[jax.Array]:
    return jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in parameters))
