"""Functions from an `Environment` to another, with the same leaves and the same kind of state."""

from __future__ import annotations

import operator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import TimeStep, specs
from jax.tree_util import GetAttrKey, keystr
from numpy.typing import ArrayLike

from jaxrl import trees
from jaxrl.control import Environment, EnvState, wrapper_specs
from jaxrl.control.wrapper_specs import Wrappers, WrapperSpec, as_tuples
from jaxrl.spaces import ScalableBoxActionSpace
from jaxrl.spaces.bounds import UNBOUNDED, bounds_of

__all__ = ["apply", "repeat_action", "rescale_action", "stack_observations"]


def repeat_action(env: Environment, times: int) -> Environment:
    """An environment whose step is `times` steps of `env`, or as many as the episode has left.

    The reward is their sum. The observation and the discount are those of the last.
    """
    return _Repeat(env, _count("times", times))


def rescale_action(
    env: Environment, minimum: ArrayLike = -1.0, maximum: ArrayLike = 1.0
) -> Environment:
    """An environment whose actions in [minimum, maximum] map onto the bounds of those of `env`.

    The map is affine, also outside that range. Each bound must broadcast to the action's shape.
    """
    return _Rescale(env, as_tuples(minimum), as_tuples(maximum))


def stack_observations(env: Environment, depth: int) -> Environment:
    """An environment that observes the last `depth` observations of `env`.

    Each array gains a leading axis, oldest first. An episode starts with its first repeated.
    """
    return _Stack(env, _count("depth", depth))


def apply(env: Environment, wrappers: Wrappers) -> Environment:
    """`env` inside `wrappers`, which are the `wrappers` of a policy or of another environment."""
    functions: dict[str, Any] = {
        function.__name__: function
        for function in (repeat_action, rescale_action, stack_observations)
    }
    if options := wrapper_specs.options(wrappers):
        env = env.replace(**options)
    for spec in wrapper_specs.without(wrappers, wrapper_specs.OPTIONS):
        env = functions[spec.name](env, *spec.arguments)
    return env


class _Wrapper(Environment):
    """Defers to an inner environment for the inside of an episode.

    Restarts and the masking of a divergence are inherited, so they happen once, around all the
    wrappers, and an engine can compile the whole step together.
    """

    _name: str

    def __init__(self, env: Environment, *arguments: Any) -> None:
        if not isinstance(env, Environment):
            raise TypeError(f"`{self._name}` takes an Environment, not {type(env).__name__}.")
        for method in ("reset", "step"):
            if getattr(type(env), method) is not getattr(Environment, method):
                raise TypeError(
                    f"`{self._name}` would bypass `{type(env).__name__}.{method}`. "
                    "Move that code into the Task."
                )
        self._env, self._arguments = env, arguments

    @property
    def physics(self) -> Any:
        return self._env.physics

    @property
    def task(self) -> Any:
        return self._env.task

    @property
    def wrappers(self) -> Wrappers:
        return *self._env.wrappers, self._spec()

    def _spec(self) -> WrapperSpec:
        return WrapperSpec(self._name, self._arguments)

    def replace(self, **changes: Any) -> Self:
        """The same wrappers, around an environment with some of its arguments changed."""
        return type(self)(self._env.replace(**changes), *self._arguments)

    @property
    def _step_limit(self) -> int:
        return self._env._step_limit

    def control_timestep(self) -> float:
        return self._env.control_timestep()

    def action_spec(self) -> Any:
        return self._env.action_spec()

    def observation_spec(self) -> Any:
        return self._env.observation_spec()

    def step_spec(self) -> Any:
        spec = self._env.step_spec()
        if not isinstance(spec, TimeStep):
            raise NotImplementedError(
                f"`{self._name}` needs a step_spec that is a TimeStep, not {type(spec).__name__}."
            )
        return spec

    def _begin(self, key: jax.Array) -> tuple[EnvState, Any]:
        return self._env._begin(key)

    def _observation(self, state: EnvState) -> Any:
        return self._env._observation(state)

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(repr, (self._env, *self._arguments)))})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Any]:
        return [(GetAttrKey("_env"), self._env)], self._arguments

    @classmethod
    def tree_unflatten(cls, settings: Any, children: Any) -> Self:
        wrapper = object.__new__(cls)
        (wrapper._env,), wrapper._arguments = children, settings
        return wrapper


class _Repeat(_Wrapper):
    _name = wrapper_specs.REPEAT

    @property
    def _times(self) -> int:
        return self._arguments[0]

    @property
    def _step_limit(self) -> int:
        return -(-self._env._step_limit // self._times)

    def control_timestep(self) -> float:
        return self._times * self._env.control_timestep()

    def step_spec(self) -> Any:
        spec = super().step_spec()
        if not isinstance(spec.reward, specs.BoundedArray):
            return spec
        low, high = spec.reward.minimum, spec.reward.maximum
        # Added up as the rewards are, to round as they do. A last step may sum only one.
        low, high = min(low, sum([low] * self._times)), max(high, sum([high] * self._times))
        return spec._replace(reward=spec.reward.replace(minimum=low, maximum=high))

    def _advance(self, state: EnvState, action: Any) -> tuple[EnvState, TimeStep]:
        def once(_: jax.Array, carry: tuple[EnvState, TimeStep]) -> tuple[EnvState, TimeStep]:
            state, so_far = carry
            # A step past the end is discarded, and its derivative may not be finite.
            inputs = state, action
            inputs = trees.select(so_far.last(), jax.lax.stop_gradient(inputs), inputs)
            state, timestep = self._env._advance(*inputs)
            # Only an episode's last step has a discount other than 1, so no reward is discounted.
            timestep = timestep._replace(reward=so_far.reward + timestep.reward)
            return trees.select(so_far.last(), carry, (state, timestep))

        # Every earlier step of this episode was a whole one.
        times = min(self._times, self._env._step_limit)
        inner = state.replace(step_count=state.step_count * times)
        zero = jnp.zeros((), float)
        nothing = TimeStep(jnp.zeros((), jnp.int32), zero, zero, self._env._observation(state))
        inner, timestep = jax.lax.fori_loop(0, times, once, (inner, nothing))
        return inner.replace(step_count=state.step_count + 1), timestep


class _Rescale(_Wrapper):
    _name = wrapper_specs.RESCALE

    def __init__(self, env: Environment, minimum: Any, maximum: Any) -> None:
        super().__init__(env, minimum, maximum)
        for path, spec in jax.tree.leaves_with_path(env.action_spec()):
            _check_rescalable(f"action{keystr(path)}", spec, minimum, maximum)

    def _spec(self) -> WrapperSpec:
        if not isinstance(inner := self._env.action_spec(), specs.Array):
            return super()._spec()
        low, high = (x.flat[0] if np.unique(x).size == 1 else x for x in bounds_of(inner))
        return super()._spec()._replace(action_bounds=(as_tuples(low), as_tuples(high)))

    def action_spec(self) -> Any:
        low, high = self._arguments

        def rescaled(spec: specs.BoundedArray) -> specs.BoundedArray:
            return specs.BoundedArray(spec.shape, spec.dtype, low, high, spec.name)

        return jax.tree.map(rescaled, self._env.action_spec())

    def _advance(self, state: EnvState, action: Any) -> tuple[EnvState, TimeStep]:
        def convert(value: jax.Array, outer: specs.Array, inner: specs.Array) -> jax.Array:
            space = ScalableBoxActionSpace._between(bounds_of(outer), bounds_of(inner), value)
            return space.scale_action_values(value)

        action = jax.tree.map(convert, action, self.action_spec(), self._env.action_spec())
        return self._env._advance(state, action)


class _Stack(_Wrapper):
    _name = wrapper_specs.STACK

    @property
    def _depth(self) -> int:
        return self._arguments[0]

    def observation_spec(self) -> Any:
        return jax.tree.map(self._stacked, self._env.observation_spec())

    def step_spec(self) -> Any:
        spec = super().step_spec()
        return spec._replace(observation=jax.tree.map(self._stacked, spec.observation))

    def _stacked(self, spec: specs.Array) -> specs.Array:
        shape = (self._depth, *spec.shape)
        if isinstance(spec, specs.BoundedArray):
            return specs.BoundedArray(shape, spec.dtype, spec.minimum, spec.maximum, spec.name)
        return specs.Array(shape, spec.dtype, spec.name)

    def _begin(self, key: jax.Array) -> tuple[EnvState, Any]:
        state, observation = self._env._begin(key)
        stack = jax.tree.map(lambda x: jnp.broadcast_to(x, (self._depth, *x.shape)), observation)
        return state.replace(_stacks=(*state._stacks, stack)), stack

    def _advance(self, state: EnvState, action: Any) -> tuple[EnvState, TimeStep]:
        def push(stack: jax.Array, newest: jax.Array) -> jax.Array:
            return jnp.concatenate([stack[1:], newest[None]])

        inner, timestep = self._env._advance(state.replace(_stacks=state._stacks[:-1]), action)
        stack = jax.tree.map(push, self._observation(state), timestep.observation)
        return inner.replace(_stacks=(*inner._stacks, stack)), timestep._replace(observation=stack)

    def _observation(self, state: EnvState) -> Any:
        if not state._stacks:
            raise ValueError("This state has no stacked observations. Reset the wrapped `env`.")
        return state._stacks[-1]


def _count(name: str, value: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a Python integer, not {value!r}.") from None
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}.")
    return count


def _check_rescalable(name: str, spec: specs.Array, minimum: Any, maximum: Any) -> None:
    if not jnp.issubdtype(spec.dtype, jnp.floating):
        raise ValueError(f"Cannot rescale {name}: its type is {spec.dtype}, not floating-point.")
    if not np.isfinite(bounds_of(spec)).all():
        raise ValueError(
            f"Cannot rescale {name}: it is unbounded, as a bound of {UNBOUNDED:g} or more stands "
            f"for none. Its spec is {spec}."
        )
    given = f"minimum ({minimum}) and maximum ({maximum})"
    try:
        low, high = (np.broadcast_to(bound, spec.shape) for bound in (minimum, maximum))
    except ValueError:
        raise ValueError(f"{given} must broadcast to the shape of {name}, {spec.shape}.") from None
    if not (np.abs([low, high]) < UNBOUNDED).all():
        raise ValueError(f"{given} must be finite, and smaller in size than {UNBOUNDED:g}.")
    if not (low.astype(spec.dtype) < high.astype(spec.dtype)).all():
        raise ValueError(f"{given} must be in increasing order, and differ.")
