"""What every wrapper has."""

import operator
from collections.abc import Sequence
from typing import Any, Self

import jax
from dm_env import TimeStep
from jax.tree_util import GetAttrKey

from jaxrl._core.types import AnyPhysics, AnyTask, Flattened, Observation, PyTree, Spec
from jaxrl.control import Environment, EnvState
from jaxrl.control.wrapper_specs import Wrappers, WrapperSpec


class Wrapper(Environment):
    """Defers to an inner environment for the inside of an episode.

    Restarts and the masking of a divergence are inherited, so they happen once, around all the
    wrappers, and an engine can compile the whole step together.
    """

    name: str

    def __init__(self, env: Environment, *arguments: PyTree) -> None:
        if not isinstance(env, Environment):
            raise TypeError(f"`{self.name}` takes an Environment, not {type(env).__name__}.")
        for method in ("reset", "step"):
            if getattr(type(env), method) is not getattr(Environment, method):
                raise TypeError(
                    f"`{self.name}` would bypass `{type(env).__name__}.{method}`. "
                    "Move that code into the Task."
                )
        self.inner, self.arguments = env, arguments

    @property
    def physics(self) -> AnyPhysics:
        return self.inner.physics

    @property
    def task(self) -> AnyTask:
        return self.inner.task

    @property
    def wrappers(self) -> Wrappers:
        return *self.inner.wrappers, self.wrapper_spec()

    def wrapper_spec(self) -> WrapperSpec:
        return WrapperSpec(self.name, self.arguments)

    def replace(self, **changes: Any) -> Self:
        """The same wrappers, around an environment with some of its arguments changed."""
        return type(self)(self.inner.replace(**changes), *self.arguments)

    @property
    def step_limit(self) -> int:
        return self.inner.step_limit

    def control_timestep(self) -> float:
        return self.inner.control_timestep()

    def action_spec(self) -> Spec:
        return self.inner.action_spec()

    def observation_spec(self) -> Spec:
        return self.inner.observation_spec()

    def step_spec(self) -> Spec:
        spec = self.inner.step_spec()
        if not isinstance(spec, TimeStep):
            raise NotImplementedError(
                f"`{self.name}` needs a step_spec that is a TimeStep, not {type(spec).__name__}."
            )
        return spec

    def begin_episode(self, key: jax.Array) -> tuple[EnvState, Observation]:
        return self.inner.begin_episode(key)

    def observation_of(self, state: EnvState) -> Observation:
        return self.inner.observation_of(state)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, (self.inner, *self.arguments)))})"

    def tree_flatten_with_keys(self) -> Flattened:
        return [(GetAttrKey("inner"), self.inner)], self.arguments

    @classmethod
    def tree_unflatten(cls, settings: PyTree, children: Sequence[PyTree]) -> Self:
        wrapper = object.__new__(cls)
        (wrapper.inner,), wrapper.arguments = children, settings
        return wrapper


def innermost(env: Environment) -> Environment:
    """`env` without its wrappers."""
    return innermost(env.inner) if isinstance(env, Wrapper) else env


def as_count(name: str, value: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a Python integer, not {value!r}.") from None
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}.")
    return count
