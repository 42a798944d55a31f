"""Lets rollouts and learners run any object with the `reset` and `step` of an `Environment`."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from dm_env import StepType, TimeStep
from flax import struct

from jaxrl._core import lazy, trees
from jaxrl._core.types import Action, EnvLike, PyTree, Spec
from jaxrl.control.environment import Environment, time_step
from jaxrl.control.snapshot import Snapshot

Function = TypeVar("Function", bound=Callable[..., Any])


class ForeignState(struct.PyTreeNode):
    """The object's own state, `inner`, and what an `EnvState` tells of an episode."""

    inner: PyTree
    step_count: jax.Array
    diverged: jax.Array
    _ended: jax.Array
    _next_key: jax.Array


class Foreign(struct.PyTreeNode):
    """Holds the object as a `tree` or, if it is no pytree, in a `static` snapshot."""

    tree: PyTree
    static: Any = struct.field(pytree_node=False)

    @property
    def inner(self) -> EnvLike:
        return self.static.subject if self.tree is None else self.tree

    def action_spec(self) -> Spec:
        return self.inner.action_spec()

    def reset(self, key: jax.Array) -> tuple[ForeignState, TimeStep]:
        key, next_key = jax.random.split(key)
        return self.resume(self.inner.reset(key), next_key)

    def resume(self, outcome: PyTree, key: jax.Array) -> tuple[ForeignState, TimeStep]:
        """From what the object's own `reset` or `step` gave."""
        inner, timestep = outcome
        kind, reward, discount, observation = timestep
        diverged = ~trees.all_finite(timestep) | getattr(inner, "diverged", False)
        key = jax.random.key_data(key) if key.ndim == 0 else key
        state = ForeignState(
            trees.as_arrays(inner), jnp.zeros((), jnp.int32), diverged, kind == StepType.LAST, key
        )
        observation = trees.zero_non_finite(trees.as_arrays(observation))
        return trees.as_arrays(state), time_step(kind, reward, discount, observation)

    def step(self, state: ForeignState, action: Action) -> tuple[ForeignState, TimeStep]:
        """Within an episode. As in an `Environment`, a result that is not finite ends it."""
        stepped = self.inner.step(state.inner, trees.zero_non_finite(action))
        after, timestep = self.resume(stepped, state._next_key)
        failed = state.diverged | after.diverged | ~trees.all_finite(action)
        nothing = jax.tree.map(jnp.zeros_like, timestep.reward)
        last = time_step(StepType.LAST, nothing, 0, timestep.observation)
        timestep = trees.select(failed, last, timestep)
        count = state.step_count + 1
        return after.replace(step_count=count, diverged=failed, _ended=timestep.last()), timestep

    def restart_if_ended(self, state: ForeignState, otherwise: PyTree) -> PyTree:
        return lazy.where_needed(state._ended, _restart, (self, state._next_key), otherwise)


def jit(*static_argnames: str) -> Callable[[Function], Function]:
    """`jax.jit`, for a function whose argument `env` may be any such object."""
    return lambda function: cast(Any, _Jitted(function, static_argnames))


class _Jitted:
    def __init__(self, function: Callable[..., PyTree], static_argnames: tuple[str, ...]) -> None:
        functools.update_wrapper(self, function)
        self._compiled = jax.jit(function, static_argnames=static_argnames)
        self._signature = inspect.signature(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.arguments["env"] = adopt(bound.arguments["env"])
        return self._compiled(*bound.args, **bound.kwargs)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name not in ("lower", "trace", "eval_shape", "clear_cache"):
            raise AttributeError(name)
        return getattr(self._compiled, name)

    def __reduce__(self) -> str:
        return self.__qualname__


def adopt(env: EnvLike) -> Environment | Foreign:
    if isinstance(env, Environment | Foreign):
        return env
    if getattr(env, "has_agents", False):
        raise TypeError(
            "A MultiAgentEnvironment takes `multi_agent.rollout`, and the learners IndependentPPO, "
            "MAPPO and IndependentSAC."
        )
    if missing := [name for name in ("reset", "step", "action_spec") if not hasattr(env, name)]:
        raise TypeError(f"env must be an environment, and {env!r} has no {', '.join(missing)}.")
    return (
        Foreign(None, Snapshot.of(env)) if jax.tree_util.all_leaves([env]) else Foreign(env, None)
    )


def original(env: EnvLike) -> EnvLike:
    """What `adopt` was given."""
    return env.inner if isinstance(env, Foreign) else env


def _restart(env: Foreign, key: jax.Array) -> tuple[ForeignState, TimeStep]:
    return env.reset(jax.random.wrap_key_data(key))
