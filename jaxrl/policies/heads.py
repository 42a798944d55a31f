"""Makes a network's outputs into a distribution over one array of an action.

A continuous action has three forms. The raw one is normal. The unit one is its tanh, and the
environment's is that stretched to the bounds. Learners work with the first two, which spares them
the inverse of tanh. Without bounds, and for discrete actions, all three are the same.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from jaxrl.distributions import Categorical, Distribution, Normal, SquashedNormal
from jaxrl.distributions.continuous import log_tanh_slope
from jaxrl.spaces import ScalableBoxActionSpace
from jaxrl.spaces.bounds import bounds_of

MASK_KEY = "action_mask"
_LOG_SCALES = -5.0, 2.0  # the range of an adaptive spread


class Choices(NamedTuple):
    """Of a discrete array: how many each coordinate has, and the observation's array that masks."""

    counts: tuple[int, ...]
    mask: str | None = None


class Head(NamedTuple):
    """For one array of the action, whose shape `log_scale` has."""

    log_scale: jax.Array
    bounds: tuple[jax.Array, jax.Array] | None
    choices: Choices | None
    adaptive_scale: bool

    @classmethod
    def of(cls, spec: specs.Array, adaptive_scale: bool) -> Self:
        if not isinstance(spec, specs.Array):
            raise ValueError(f"Each part of an action needs a spec of dm_env, not {spec!r}.")
        low, high = bounds_of(spec)
        if not jnp.issubdtype(spec.dtype, jnp.floating):
            if not isinstance(spec, specs.BoundedArray) or np.any(low != 0):
                raise ValueError(f"Discrete actions must run from 0 to a maximum, unlike {spec}.")
            counts = tuple(int(x) + 1 for x in high.ravel())
            return cls(jnp.zeros(spec.shape), None, Choices(counts), adaptive_scale)
        if np.any(low == high):
            raise ValueError(f"An action's bounds must differ, but they are {low} and {high}.")
        bounds = jnp.asarray(low, float), jnp.asarray(high, float)
        is_bounded = np.isfinite([low, high]).all()
        return cls(jnp.zeros(spec.shape), bounds if is_bounded else None, None, adaptive_scale)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the outputs that it takes."""
        if self.choices:
            return *self.log_scale.shape, max(self.choices.counts)
        return (2,) * self.adaptive_scale + self.log_scale.shape

    @property
    def space(self) -> ScalableBoxActionSpace:
        """The one that scales unit actions."""
        if self.bounds is None:
            return ScalableBoxActionSpace(self.log_scale.shape)
        return ScalableBoxActionSpace.between((-1, 1), self.bounds, self.log_scale)

    def raw_distribution(self, output: jax.Array, mask: jax.Array | None) -> Categorical | Normal:
        output = output.reshape(self.shape)
        if self.choices:
            return _categorical(output, self.choices.counts, mask)
        if not self.adaptive_scale:
            return Normal(output, jnp.exp(self.log_scale))
        (loc, change), (low, high) = output, _LOG_SCALES
        share = jax.nn.sigmoid(self.log_scale + change + math.log(-low / high))  # 0 gives 0
        return Normal(loc, jnp.exp(low + (high - low) * share))

    def squash(self, raw: Any) -> Distribution:
        """The distribution of the environment's action, from that of the raw one."""
        return raw if self.bounds is None else SquashedNormal(raw.loc, raw.scale, *self.bounds)

    def to_unit(self, raw: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The unit action, and what squashing takes off the log-density."""
        if self.bounds is None:
            return raw, jnp.zeros(())
        return jnp.tanh(raw), log_tanh_slope(raw).sum()


def _categorical(logits: jax.Array, counts: tuple[int, ...], mask: jax.Array | None) -> Categorical:
    exists = (np.arange(logits.shape[-1])[None] < np.array(counts)[:, None]).reshape(logits.shape)
    if mask is None and exists.all():
        return Categorical(logits)
    legal = jnp.asarray(exists)
    if mask is not None:
        legal &= mask.reshape(-1, *logits.shape)[-1].astype(float) > 0.5  # a stack's newest
        # An episode's last observation often allows nothing, and must not make anything NaN.
        legal |= (jnp.sum(legal, axis=-1, keepdims=True) == 0) & exists
    return Categorical(jnp.where(legal, logits, -jnp.inf), legal=legal)
