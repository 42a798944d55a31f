"""An environment, or a batch of them, behind Gymnasium's interfaces."""

import operator
from collections.abc import Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from dm_env import StepType, TimeStep
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jax.typing import ArrayLike

from jaxrl._core import messages
from jaxrl._core.types import Action, Array, Observation
from jaxrl.control import Environment, EnvState
from jaxrl.interop import calls, reports
from jaxrl.interop.reports import Info
from jaxrl.interop.spaces import to_action, to_element, to_space


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """Attributes: `state`, the current `EnvState`, or None before the first reset."""

    def __init__(self, env: Environment, render_mode: str | None, render_options: Info) -> None:
        self._env, self._action_spec = calls.on_device(env), env.action_spec()
        self.action_space = to_space(self._action_spec)
        self.observation_space = to_space(env.observation_spec())
        self.metadata = reports.metadata(env, render_mode, render_options)
        self.render_mode, self._render_options = render_mode, render_options
        self._needs_reset = True
        self.state: EnvState | None = None

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        _check_options(options)
        super().reset(seed=seed)
        observation, *_, info = self._accept(
            *calls.reset(self._env, calls.draw_seed(self.np_random))
        )
        return observation, info

    def step(self, action: Action) -> tuple[Observation, float, bool, bool, Info]:
        if self._needs_reset:
            raise ResetNeeded("No episode is under way. Call `reset` before `step`.")
        action = to_action(self._action_spec, action)
        return self._accept(*calls.step(self._env, self.state, action))

    def render(self) -> np.ndarray | None:
        return reports.render(self.state, self._render_options) if self.render_mode else None

    def _accept(
        self, state: EnvState, timestep: TimeStep
    ) -> tuple[Observation, float, bool, bool, Info]:
        self.state, self._needs_reset = state, int(timestep.step_type) == StepType.LAST
        reward, terminated, truncated, info = reports.outcome(state, timestep)
        observation = to_element(self.observation_space, timestep.observation)
        info = {name: value.item() for name, value in info.items()}
        return observation, float(reward), bool(terminated), bool(truncated), info


class GymnasiumVectorEnv(VectorEnv[Any, Any, np.ndarray]):
    """Attributes: `state`, the current batch of `EnvState`, or None before the first reset."""

    def __init__(
        self, env: Environment, num_envs: int, render_mode: str | None, render_options: Info
    ) -> None:
        self.num_envs = operator.index(num_envs)
        if num_envs < 1:
            raise ValueError(f"num_envs must be at least 1, not {num_envs}.")
        self._env, self._action_spec = calls.on_device(env), env.action_spec()
        self.single_action_space = to_space(self._action_spec)
        self.single_observation_space = to_space(env.observation_spec())
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.metadata = reports.metadata(env, render_mode, render_options)
        self.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
        self.render_mode, self._render_options = render_mode, render_options

        self._generators: dict[int, np.random.Generator] = {}
        # Drawn an episode ahead, so that a task with a slow start can prepare it.
        self._seeds = np.zeros((num_envs, 2), np.uint32)
        self._timestep: TimeStep | None = None
        self.state: EnvState | None = None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        _check_options(options, "reset_mask")
        mask = self._mask((options or {}).get("reset_mask"))
        self._seed(seed, mask)
        state, timestep = calls.reset_batch(self._env, self._take_seeds(mask))
        if not mask.all():
            current = self.state, self._timestep
            state, timestep = calls.select_batch(mask, (state, timestep), current)
        observations, *_, info = self._accept(state, timestep, reported=mask)
        return observations, info

    def step(self, actions: Action) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self._timestep is None:
            raise ResetNeeded("Call `reset` before `step`.")
        actions = to_action(self._action_spec, actions)
        for part in jax.tree.leaves(actions):
            if part.shape[:1] != (self.num_envs,):
                raise ValueError(
                    f"Actions need a leading axis of {self.num_envs}, but have shape {part.shape}."
                )
        ended = np.asarray(self._timestep.step_type) == StepType.LAST
        state, timestep = calls.step_batch(self._env, self.state, actions, self._seeds)
        self._take_seeds(ended)
        return self._accept(state, timestep, reported=np.ones(self.num_envs, bool))

    def render(self) -> tuple[Array, ...] | None:
        return tuple(reports.render(self.state, self._render_options)) if self.render_mode else None

    def _mask(self, given: ArrayLike | None) -> np.ndarray:
        mask = np.ones(self.num_envs, bool) if given is None else np.asarray(given)
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ValueError(
                f"reset_mask must be bool[{self.num_envs}], not {mask.dtype}{list(mask.shape)}."
            )
        if self.state is None and not mask.all():
            raise ResetNeeded("The first `reset` must be of every environment.")
        return mask

    def _seed(self, seed: Any, mask: np.ndarray) -> None:
        """Gives environment `i` the generator that `GymnasiumEnv` makes of `seed + i`."""
        if seed is None:
            seeds = [None] * self.num_envs
        elif np.ndim(seed):
            seeds = list(seed)
        else:
            super().reset(seed=seed)
            seeds = [seed + i for i in range(self.num_envs)]
        if len(seeds) != self.num_envs:
            raise ValueError(f"There are {len(seeds)} seeds for {self.num_envs} environments.")
        for i in map(int, np.flatnonzero(mask)):
            if seeds[i] is not None or i not in self._generators:
                self._generators[i], _ = seeding.np_random(seeds[i])
                self._seeds[i] = calls.draw_seed(self._generators[i])

    def _take_seeds(self, mask: np.ndarray) -> np.ndarray:
        """The seeds of the next episodes. Those under `mask` are used up, and drawn again."""
        taken, self._seeds = self._seeds, self._seeds.copy()  # JAX may still be reading them
        for i in map(int, np.flatnonzero(mask)):
            self._seeds[i] = calls.draw_seed(self._generators[i])
        return taken

    def _accept(
        self, state: EnvState, timestep: TimeStep, reported: np.ndarray
    ) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, Info]:
        self.state, self._timestep = state, timestep
        rewards, terminated, truncated, info = reports.outcome(state, timestep)
        info |= {f"_{name}": reported.copy() for name in info}
        observations = to_element(self.observation_space, timestep.observation)
        return observations, rewards, terminated, truncated, info


def _check_options(options: Info | None, *known: str) -> None:
    for name in options or ():
        if name not in known:
            raise ValueError(messages.unknown("reset option", name, known))
