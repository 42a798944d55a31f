"""Between an `MLPPolicy`'s raw actions, its unit actions in [-1, 1], and the environment's.

Learners work with the first two, which spares them the inverse of tanh. A policy without bounds
has the same action in all three.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl.distributions.continuous import log_tanh_slope
from jaxrl.policies import MLPPolicy
from jaxrl.spaces import ScalableBoxActionSpace


def to_unit(policy: MLPPolicy, raw: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The unit action, and what squashing takes off the log-density."""
    if policy.bounds is None:
        return raw, jnp.zeros(())
    return jnp.tanh(raw), log_tanh_slope(raw).sum()


def to_environment(policy: MLPPolicy, raw: jax.Array) -> jax.Array:
    return space(policy).scale_action_values(to_unit(policy, raw)[0])


def unsquashed(policy: MLPPolicy) -> tuple[MLPPolicy, Callable[[jax.Array], jax.Array]]:
    """A policy of raw actions, and what makes the environment's of them."""
    return policy.replace(bounds=None), functools.partial(to_environment, policy)


def space(policy: MLPPolicy) -> ScalableBoxActionSpace:
    """The one that scales unit actions."""
    if policy.bounds is None:
        return ScalableBoxActionSpace(policy.log_scale.shape)
    return ScalableBoxActionSpace.between((-1, 1), policy.bounds, policy.log_scale)
