"""Puts the actions of a policy that was trained under `rescale_action` in the task's units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl._core.types import Json
from jaxrl.control import wrapper_specs
from jaxrl.control.wrapper_specs import RESCALE, Wrappers
from jaxrl.distributions import Distribution, Scaled
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.policies import NetworkPolicy
from jaxrl.policies.adapter import Adapter
from jaxrl.spaces import ScalableBoxActionSpace

Range = tuple[Json, Json]


def ranges(wrappers: Wrappers) -> tuple[Range, Range] | None:
    """`(low, high)` of the policy's actions, and of the task's. None if nothing rescales them."""
    if not (specs := wrapper_specs.named(wrappers, RESCALE)):
        return None
    if (target := specs[0].action_bounds) is None:
        raise ValueError(
            "The policy was trained under rescale_action, onto bounds that differ between its "
            "agents or arrays, so its actions cannot be put in the task's units. Apply "
            "rescale_action after giving them one range, or serve it with the wrapped `env=`."
        )
    return specs[-1].arguments, target


def scale_and_shift(wrappers: Wrappers) -> tuple[np.ndarray, np.ndarray]:
    """The task gets `scale * action + shift` for an action of the policy."""
    (start, end), (low, high) = (map(np.asarray, x) for x in ranges(wrappers) or [(0.0, 1.0)] * 2)
    scale = (high - low) / (end - start)
    return scale, low - scale * start


def in_task_units(policy: Any) -> Any:
    """The same policy with the task's actions, and so with no `rescale_action` in its wrappers."""
    if (found := ranges(policy.wrappers)) is None:
        return policy
    rest = wrapper_specs.without(policy.wrappers, RESCALE)
    if isinstance(policy, JointPolicy):
        members = {name: in_task_units(x) for name, x in policy.policies.items()}
        return policy.replace(policies=members, wrappers=rest)
    if not isinstance(policy, NetworkPolicy):
        return _Rescaled(policy, *found, wrappers=rest)
    if policy.bounds is None:
        raise ValueError("The policy has no action bounds, so rescale_action is not its wrapper.")
    dtype = policy.bounds[0].dtype
    start, end, low, high = (np.asarray(x, dtype).astype(float) for pair in found for x in pair)
    shares = ((np.asarray(x, float) - start) / (end - start) for x in policy.bounds)
    lower, upper = (jnp.asarray((1 - share) * low + share * high, dtype) for share in shares)
    return policy.replace(bounds=(lower, upper), wrappers=rest)


class _Rescaled(Adapter):
    """`policy`, with its actions mapped from the range `source` onto `target`."""

    source: Range = struct.field(pytree_node=False)
    target: Range = struct.field(pytree_node=False)

    def adjust(self, distribution: Distribution) -> Distribution:
        like = jax.eval_shape(distribution.mode)
        target: Any = tuple(np.full(like.shape, x, like.dtype) for x in self.target)
        return Scaled(distribution, ScalableBoxActionSpace.between(self.source, target, like))
