"""Checks that a policy can act in an environment."""

import types
from collections.abc import Mapping
from typing import Protocol

import numpy as np
from dm_env import specs

from jaxrl import wrappers as wrapping
from jaxrl._core.types import Spec
from jaxrl.control import Environment, wrapper_specs
from jaxrl.control.wrapper_specs import PIXELS, RESCALE, STACK, Wrappers
from jaxrl.multi_agent.config import AgentID
from jaxrl.multi_agent.environment import MultiAgentEnvironment
from jaxrl.policies import Policy, fit
from jaxrl.spaces.bounds import bounds_of


class HasSpecs(Protocol):
    """Any environment with the two specs of dm_env."""

    def observation_spec(self) -> Spec: ...
    def action_spec(self) -> Spec: ...


def check(policy: Policy, env: HasSpecs, name: str = "the environment") -> None:
    """Raises `ValueError` unless `policy` fits the observations and actions of `env`."""
    _check_specs(env)
    misfit = f"The policy does not fit {name}."
    fit.check(policy, env.observation_spec(), env.action_spec(), misfit, exact=True)


def takes_rescaled_actions(env: HasSpecs, wrappers: Wrappers) -> bool:
    """Whether the actions of `env` have the range that the last `rescale_action` gave them."""
    _check_specs(env)
    rescales, spec = wrapper_specs.named(wrappers, RESCALE), env.action_spec()
    if not rescales or not isinstance(spec, specs.Array):
        return False
    pairs = zip(rescales[-1].arguments, bounds_of(spec), strict=True)
    return all(np.size(x) in (1, y.size) and np.allclose(np.ravel(x), y.ravel()) for x, y in pairs)


def stacked_as(env: HasSpecs, wrappers: Wrappers) -> HasSpecs:
    """`env`, with the images and stacking of `wrappers` if it is an `Environment` that has none."""
    if not isinstance(env, Environment) or wrapper_specs.stack_shape(env.wrappers):
        return env
    lacking = (STACK,) if wrapper_specs.named(env.wrappers, PIXELS) else (PIXELS, STACK)
    return wrapping.apply(env, tuple(x for x in wrappers if x.name in lacking))


def agent_specs(
    env: MultiAgentEnvironment,
    policy_id: str | None,
    mapping: Mapping[AgentID, str],
    observation_fn: str | None,
) -> HasSpecs:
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


def _check_specs(env: HasSpecs) -> None:
    if not hasattr(env, "observation_spec") or not hasattr(env, "action_spec"):
        raise TypeError(f"env must have an observation_spec and an action_spec, unlike {env!r}.")
