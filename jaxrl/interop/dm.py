"""An environment behind dm_env's stateful interface."""

import dm_env
import jax
import numpy as np

from jaxrl._core.types import Action, Spec
from jaxrl.control import Environment, EnvState, PhysicsError
from jaxrl.interop import calls


class DmEnvironment(dm_env.Environment):  # type: ignore[misc]
    """Attributes: `state`, the current `EnvState`, or None before the first reset."""

    def __init__(self, env: Environment, seed: int | None) -> None:
        self._env = calls.on_device(env)
        self._generator = np.random.default_rng(seed)
        self._observation_spec = env.observation_spec()
        self._needs_reset = True
        self.state: EnvState | None = None

    def reset(self) -> dm_env.TimeStep:
        first = self._accept(*calls.reset(self._env, calls.draw_seed(self._generator)))
        return dm_env.restart(first.observation)

    def step(self, action: Action) -> dm_env.TimeStep:
        if self._needs_reset:
            return self.reset()
        return self._accept(*calls.step(self._env, self.state, action))

    def observation_spec(self) -> Spec:
        return self._observation_spec

    def action_spec(self) -> Spec:
        return self._env.action_spec()

    def control_timestep(self) -> float:
        """The seconds between actions."""
        return self._env.control_timestep()

    def _accept(self, state: EnvState, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        step_type, diverged = dm_env.StepType(int(timestep.step_type)), bool(state.diverged)
        self.state, self._needs_reset = state, diverged or step_type.last()
        if diverged:
            raise PhysicsError(
                f"The episode diverged at step {state.step_count}: the simulation is unstable, or "
                "an action, observation or reward is not finite. `reset` starts a new one."
            )
        parts = dict(jax.tree.leaves_with_path(timestep.observation))  # a dict may be ordered
        observation = jax.tree.map_with_path(
            lambda path, spec: np.array(parts[path], spec.dtype), self._observation_spec
        )
        reward, discount = np.float64(timestep.reward), np.float64(timestep.discount)
        return dm_env.TimeStep(step_type, reward, discount, observation)
