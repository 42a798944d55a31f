"""Shows the last few observations at once."""

import jax
import jax.numpy as jnp
from dm_env import TimeStep, specs

from jaxrl._core.types import Action, Observation, Spec
from jaxrl.control import Environment, EnvState, wrapper_specs
from jaxrl.wrappers.base import Wrapper, as_count


def stack_observations(env: Environment, depth: int) -> Environment:
    """An environment that observes the last `depth` observations of `env`.

    Each array gains a leading axis, oldest first. An episode starts with its first repeated.
    """
    return Stack(env, as_count("depth", depth))


class Stack(Wrapper):
    name = wrapper_specs.STACK

    @property
    def _depth(self) -> int:
        return self.arguments[0]

    def observation_spec(self) -> Spec:
        return jax.tree.map(self._stacked, self.inner.observation_spec())

    def step_spec(self) -> Spec:
        spec = super().step_spec()
        return spec._replace(observation=jax.tree.map(self._stacked, spec.observation))

    def _stacked(self, spec: specs.Array) -> specs.Array:
        shape = (self._depth, *spec.shape)
        if isinstance(spec, specs.BoundedArray):
            return specs.BoundedArray(shape, spec.dtype, spec.minimum, spec.maximum, spec.name)
        return specs.Array(shape, spec.dtype, spec.name)

    def begin_episode(self, key: jax.Array) -> tuple[EnvState, Observation]:
        state, observation = self.inner.begin_episode(key)
        stack = jax.tree.map(lambda x: jnp.broadcast_to(x, (self._depth, *x.shape)), observation)
        return state.replace(stacks=(*state.stacks, stack)), stack

    def advance(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        def push(stack: jax.Array, newest: jax.Array) -> jax.Array:
            return jnp.concatenate([stack[1:], newest[None]])

        inner, timestep = self.inner.advance(state.replace(stacks=state.stacks[:-1]), action)
        stack = jax.tree.map(push, self.observation_of(state), timestep.observation)
        return inner.replace(stacks=(*inner.stacks, stack)), timestep._replace(observation=stack)

    def observation_of(self, state: EnvState) -> Observation:
        if not state.stacks:
            raise ValueError("This state has no stacked observations. Reset the wrapped `env`.")
        return state.stacks[-1]
