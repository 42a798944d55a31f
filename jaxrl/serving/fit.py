"""Checks that a policy can act in an environment."""

from __future__ import annotations

import math
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from dm_env import specs

from jaxrl import wrappers as wrapping
from jaxrl.control import Environment, wrapper_specs
from jaxrl.control.wrapper_specs import RESCALE, STACK, Wrappers
from jaxrl.distributions import Categorical, Distribution, Normal, Scaled, SquashedNormal
from jaxrl.inputs.signature import Signature
from jaxrl.multi_agent.environment import MultiAgentEnvironment
from jaxrl.policies import MLPPolicy, Policy
from jaxrl.spaces.bounds import bounds_of


def check(policy: Policy, env: Any, name: str = "the environment") -> None:
    """`env` is anything with dm_env's `observation_spec` and `action_spec`."""
    _check_specs(env)
    if fault := _fault(policy, Signature.of_spec(env.observation_spec()), env.action_spec()):
        raise ValueError(f"The policy does not fit {name}. {fault}")


def takes_rescaled_actions(env: Any, wrappers: Wrappers) -> bool:
    """Whether the actions of `env` have the range that the last `rescale_action` gave them."""
    _check_specs(env)
    rescales, spec = wrapper_specs.named(wrappers, RESCALE), env.action_spec()
    if not rescales or not isinstance(spec, specs.Array):
        return False
    pairs = zip(rescales[-1].arguments, bounds_of(spec), strict=True)
    return all(np.size(x) in (1, y.size) and np.allclose(np.ravel(x), y.ravel()) for x, y in pairs)


def stacked_as(env: Any, wrappers: Wrappers) -> Any:
    """`env`, with the stacking of `wrappers` if it is an `Environment` that has none."""
    if not isinstance(env, Environment) or wrapper_specs.stack_shape(env.wrappers):
        return env
    return wrapping.apply(env, wrapper_specs.named(wrappers, STACK))


def seat(
    env: MultiAgentEnvironment,
    policy_id: str | None,
    mapping: Mapping[Any, str],
    observation_fn: str | None,
) -> Any:
    """The specs of an agent of `env` that follows this policy, for `check`."""
    if observation_fn:
        raise ValueError(
            f"The policy sees what its observation_fn gives, {observation_fn}, so it cannot be "
            "checked against env. Leave env out."
        )
    if not (agents := [x for x in env.agents if x in mapping and mapping[x] == policy_id]):
        raise ValueError(f"None of the agents {list(env.agents)} was saved with this policy.")
    observation, action = env.observation_spec()[agents[0]], env.action_spec()[agents[0]]
    return types.SimpleNamespace(observation_spec=lambda: observation, action_spec=lambda: action)


def _check_specs(env: Any) -> None:
    if not hasattr(env, "observation_spec") or not hasattr(env, "action_spec"):
        raise TypeError(f"env must have an observation_spec and an action_spec, unlike {env!r}.")


def _fault(policy: Policy, signature: Signature, spec: Any) -> str | None:
    shapes = {part.name: part.shape for part in signature.parts}
    if isinstance(policy, MLPPolicy) and dict(policy.layout) != shapes:
        return f"Its observation has the shapes {dict(policy.layout)}, not {shapes}."
    try:
        distribution = policy.distribution(signature.assemble(x[0] for x in signature.zeros(1)))
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        return f"On an observation of {signature}, it raises {error!r}."
    if not isinstance(spec, specs.Array):
        return f"Its action is one array, not {spec}."

    action = jax.eval_shape(distribution.mode)
    if action.shape != spec.shape and not action.size == math.prod(spec.shape) == 1:
        return f"Its action has the shape {action.shape}, not {spec.shape}."
    if (action.dtype.kind in "biu") != (spec.dtype.kind in "biu"):
        return f"Its action has the type {action.dtype}, not {spec.dtype}."
    limits = np.array(bounds_of(spec), float).reshape(2, -1)
    is_unbounded = isinstance(policy, MLPPolicy) and isinstance(distribution, Normal)
    if is_unbounded and np.isfinite(limits).all():
        return f"Its actions have no bounds, and those there lie between {_between(limits)}."
    if (given := _range(distribution)) is not None:
        bounds = np.array([np.broadcast_to(x, action.shape).ravel() for x in given], float)
        if not np.allclose(bounds, limits, rtol=1e-6, atol=0):
            return f"Its actions lie between {_between(bounds)}, not {_between(limits)}."
    return None


def _range(distribution: Distribution) -> tuple[Any, Any] | None:
    """The bounds that a distribution was made for, if it tells."""
    match distribution:
        case SquashedNormal():
            return distribution.low, distribution.high
        case Scaled() if distribution.space.scale_action_space:
            return distribution.space.scaled_bounds()
        case Categorical():
            return 0, np.shape(distribution.logits)[-1] - 1
    return None


def _between(bounds: np.ndarray) -> str:
    return "{} and {}".format(*bounds.astype(np.float32))
