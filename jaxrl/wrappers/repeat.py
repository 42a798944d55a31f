"""Holds each action for several steps."""

import jax
import jax.numpy as jnp
from dm_env import TimeStep, specs

from jaxrl._core import trees
from jaxrl._core.types import Action, Spec
from jaxrl.control import Environment, EnvState, wrapper_specs
from jaxrl.wrappers.base import Wrapper, as_count


def repeat_action(env: Environment, times: int) -> Environment:
    """An environment whose step is `times` steps of `env`, or as many as the episode has left.

    The reward is their sum. The observation and the discount are those of the last.
    """
    return Repeat(env, as_count("times", times))


class Repeat(Wrapper):
    name = wrapper_specs.REPEAT

    @property
    def _times(self) -> int:
        return self.arguments[0]

    @property
    def step_limit(self) -> int:
        return -(-self.inner.step_limit // self._times)

    def control_timestep(self) -> float:
        return self._times * self.inner.control_timestep()

    def step_spec(self) -> Spec:
        spec = super().step_spec()
        if not isinstance(spec.reward, specs.BoundedArray):
            return spec
        low, high = spec.reward.minimum, spec.reward.maximum
        # Added up as the rewards are, to round as they do. A last step may sum only one.
        low, high = min(low, sum([low] * self._times)), max(high, sum([high] * self._times))
        return spec._replace(reward=spec.reward.replace(minimum=low, maximum=high))

    def advance(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        def once(_: jax.Array, carry: tuple[EnvState, TimeStep]) -> tuple[EnvState, TimeStep]:
            state, so_far = carry
            # A step past the end is discarded, and its derivative may not be finite.
            inputs = state, action
            inputs = trees.select(so_far.last(), jax.lax.stop_gradient(inputs), inputs)
            state, timestep = self.inner.advance(*inputs)
            # Only an episode's last step has a discount other than 1, so no reward is discounted.
            timestep = timestep._replace(reward=so_far.reward + timestep.reward)
            return trees.select(so_far.last(), carry, (state, timestep))

        # Every earlier step of this episode was a whole one.
        times = min(self._times, self.inner.step_limit)
        inner = state.replace(step_count=state.step_count * times)
        zero = jnp.zeros((), float)
        nothing = TimeStep(jnp.zeros((), jnp.int32), zero, zero, self.inner.observation_of(state))
        inner, timestep = jax.lax.fori_loop(0, times, once, (inner, nothing))
        return inner.replace(step_count=state.step_count + 1), timestep
