"""Between the raw, unit and environment's forms of a whole action. See `policies.heads`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl._core.types import Action, PyTree
from jaxrl.policies import NetworkPolicy
from jaxrl.policies.heads import Head


def to_unit(policy: NetworkPolicy, raw: Action) -> tuple[Action, jax.Array]:
    """The unit action, and what squashing takes off the log-density."""
    parts, slopes = zip(*map(Head.to_unit, policy.heads, jax.tree.leaves(raw)), strict=True)
    return policy.action_of(parts), functools.reduce(jnp.add, slopes)


def to_environment(policy: NetworkPolicy, raw: Action) -> Action:
    pairs = zip(policy.heads, jax.tree.leaves(to_unit(policy, raw)[0]), strict=True)
    return policy.action_of(head.space.scale_action_values(x) for head, x in pairs)


def from_environment(policy: NetworkPolicy, action: Action) -> Action:
    """The unit action."""
    pairs = zip(policy.heads, jax.tree.leaves(action), strict=True)
    return policy.action_of(head.space.unscale_action_values(x) for head, x in pairs)


def unsquashed(policy: NetworkPolicy) -> tuple[NetworkPolicy, Callable[[Action], Action]]:
    """A policy of raw actions, and what makes the environment's of them."""
    return policy.replace(bounds=None), functools.partial(to_environment, policy)


def log_jacobian(policy: NetworkPolicy) -> jax.Array:
    """What stretching a unit action to its bounds takes off the log-density."""
    return functools.reduce(jnp.add, (x.space.log_jacobian() for x in policy.heads))


def action_size(policy: NetworkPolicy) -> int:
    return sum(x.size for x in jax.tree.leaves(policy.log_scale))


def split(policy: NetworkPolicy, vector: jax.Array) -> list[jax.Array]:
    """From a number for each coordinate of the action, an array for each head."""
    return jax.tree.leaves(ravel_pytree(policy.log_scale)[1](vector))


def reparameterize(
    policy: NetworkPolicy, inputs: PyTree, noise: jax.Array
) -> tuple[Action, jax.Array]:
    """The unit action for standard normal `noise`, and its log-density. Both have gradients."""
    _, normals = policy.raw_step(None, inputs)
    raw = [x.loc + x.scale * z for x, z in zip(normals, split(policy, noise), strict=True)]
    action, log_slope = to_unit(policy, raw)
    return action, jnp.sum(1 - noise**2) / 2 - policy.join(normals).entropy() - log_slope
