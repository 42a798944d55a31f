"""Shows a camera's image, in place of the state or beside it."""

import functools
import operator
from collections import OrderedDict
from collections.abc import MutableMapping

import jax
import numpy as np
from dm_env import TimeStep, specs

from jaxrl._core.types import Action, Observation, PyTree, Spec
from jaxrl.control import Environment, EnvState, wrapper_specs
from jaxrl.wrappers.base import Wrapper, as_count

KEY, STATE_KEY = "pixels", "state"


def pixels(
    env: Environment,
    height: int = 64,
    width: int = 64,
    camera_id: int | str = 0,
    pixels_only: bool = True,
) -> Environment:
    """An environment that observes `physics.render(height, width, camera_id)`, as "pixels".

    Unless `pixels_only`, the observation keeps its other keys. One that is no dict becomes "state".
    Every step of `env` is drawn, so put `repeat_action` inside this, and not around it.
    """
    camera_id = camera_id if isinstance(camera_id, str) else operator.index(camera_id)
    size = as_count("height", height), as_count("width", width)
    wrapped = Pixels(env, *size, camera_id, bool(pixels_only))
    if not hasattr(env.physics, "render"):
        name = type(env.physics).__name__
        raise TypeError(
            f"`pixels` needs a physics with `render`, such as MujocoPhysics, not {name}."
        )
    wrapped.check()
    return wrapped


class Pixels(Wrapper):
    """The state keeps the last image, so that a divergence does not need a second one drawn."""

    name = wrapper_specs.PIXELS

    def check(self) -> None:
        """Raises now for a camera that is missing, a shape that cannot be drawn, or a taken key."""
        jax.eval_shape(functools.partial(self._draw, self.physics))
        self.observation_spec()

    def observation_spec(self) -> Spec:
        return self._join(self.inner.observation_spec(), self._image_spec)

    def step_spec(self) -> Spec:
        spec = super().step_spec()
        return spec._replace(observation=self._join(spec.observation, self._image_spec))

    def begin_episode(self, key: jax.Array) -> tuple[EnvState, Observation]:
        return self._seen(*self.inner.begin_episode(key))

    def advance(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        state, timestep = self.inner.advance(state.replace(stacks=state.stacks[:-1]), action)
        state, observation = self._seen(state, timestep.observation)
        return state, timestep._replace(observation=observation)

    def observation_of(self, state: EnvState) -> Observation:
        if not state.stacks:
            raise ValueError("This state has no image. Reset the wrapped `env`.")
        inner = self.inner.observation_of(state.replace(stacks=state.stacks[:-1]))
        return self._join(inner, state.stacks[-1])

    @property
    def _image_spec(self) -> specs.Array:
        height, width, _, _ = self.arguments
        return specs.Array((height, width, 3), np.uint8, KEY)

    def _draw(self, physics: PyTree) -> jax.Array:
        *view, _ = self.arguments
        return physics.render(*view)

    def _seen(self, state: EnvState, observation: Observation) -> tuple[EnvState, Observation]:
        image = self._draw(state.physics)
        return state.replace(stacks=(*state.stacks, image)), self._join(observation, image)

    def _join(self, observation: PyTree, image: PyTree) -> PyTree:
        *_, pixels_only = self.arguments
        if pixels_only:
            return OrderedDict({KEY: image})
        if not isinstance(observation, MutableMapping):
            return OrderedDict({STATE_KEY: observation, KEY: image})
        if KEY in observation:
            raise ValueError(f"The observation already has the key {KEY!r}.")
        return type(observation)({**observation, KEY: image})  # type: ignore[call-arg]
