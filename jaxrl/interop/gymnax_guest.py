"""gymnax's environments, from its version 1."""

from typing import Any

import jax
import numpy as np
from dm_env import specs
from flax import struct

from jaxrl._core import trees
from jaxrl._core.types import Action, PyTree, Spec
from jaxrl.control import Environment
from jaxrl.interop.hosting import Guest, Outcome, host, settings_of


def convert(env: Any, params: PyTree) -> Environment:
    if not hasattr(env, "default_params"):
        raise TypeError(f"from_gymnax takes a name or an environment of gymnax, not {env!r}.")
    params = env.default_params if params is None else params
    if trees.is_traced(params):
        raise TypeError(
            "The actions' bounds and the time limit come from params, so they need values. To vary "
            "others, use `env.replace(physics=env.physics.replace(params=...))`."
        )
    spec = _Constant(_to_spec(env.action_space(params)))
    return host(_Gymnax(env, settings_of(env), params, spec), int(params.max_steps_in_episode))


class _Constant:
    """Hashes, as a spec does not."""

    def __init__(self, value: Spec) -> None:
        self.value = value


class _Gymnax(Guest):
    params: PyTree
    spec: _Constant = struct.field(pytree_node=False)

    def action_spec(self) -> Spec:
        return self.spec.value

    def start(self, key: jax.Array) -> Outcome:
        observation, state = self.env.reset(key, self.params)
        return Outcome(state, observation)

    def advance(self, state: PyTree, action: Action, key: jax.Array) -> Outcome:
        result = self.env.step(key, state, action, self.params)
        if len(result) != 6 or "final_observation" not in result[-1]:
            raise ValueError(
                "from_gymnax needs a step that tells termination from truncation, and gives the "
                "final_observation, as that of gymnax 1.1 does."
            )
        observation, state, reward, terminated, truncated, info = result
        observation = trees.select(terminated | truncated, info["final_observation"], observation)
        return Outcome(state, observation, reward, terminated, truncated)


def _to_spec(space: Any) -> Spec:
    if hasattr(space, "spaces"):
        parts = space.spaces
        return jax.tree.map(_to_spec, parts if isinstance(parts, dict) else tuple(parts))
    if hasattr(space, "n"):
        return specs.DiscreteArray(int(space.n), space.dtype)
    low, high = (np.broadcast_to(x, space.shape) for x in (space.low, space.high))
    return specs.BoundedArray(low.shape, space.dtype, low, high)
