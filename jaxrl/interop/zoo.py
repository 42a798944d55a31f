"""A multi-agent environment behind PettingZoo's parallel interface."""

from typing import Any

import jax
import numpy as np
from dm_env import TimeStep
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from jaxrl._core.types import Action, AgentId, Array, PyTree
from jaxrl.interop import calls, reports
from jaxrl.interop.reports import Info
from jaxrl.interop.spaces import to_action, to_element, to_space
from jaxrl.multi_agent.environment import ByAgent, MultiAgentEnvironment, check_environment
from jaxrl.multi_agent.rollouts import as_vector


class PettingZooEnv(ParallelEnv):  # type: ignore[misc]
    """Attributes: `env_state`, the current state, as PettingZoo's `state()` is the global one."""

    def __init__(
        self, env: MultiAgentEnvironment, render_mode: str | None, render_options: Info
    ) -> None:
        check_environment(env)
        self._env, self._action_spec = jax.device_put(env), env.action_spec()
        self.possible_agents, self.agents = list(env.agents), list[Any]()
        self.action_spaces = {x: to_space(spec) for x, spec in self._action_spec.items()}
        self.observation_spaces = {x: to_space(spec) for x, spec in env.observation_spec().items()}
        whole = jax.eval_shape(_reset, env, np.zeros(2, np.uint32))[2]
        self.state_space = spaces.Box(-np.inf, np.inf, whole.shape, whole.dtype)
        found = reports.metadata(getattr(env, "unsplit", env), render_mode, render_options)
        self.metadata = found | {"name": type(env).__name__}
        self.render_mode, self._render_options = render_mode, render_options
        self._generator = np.random.default_rng()
        self.env_state: PyTree = None

    def observation_space(self, agent: AgentId) -> spaces.Space[PyTree]:
        return self.observation_spaces[agent]

    def action_space(self, agent: AgentId) -> spaces.Space[PyTree]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[ByAgent, ...]:
        """`options` has no effect. PettingZoo's own test passes some that mean nothing."""
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        observations, *_, infos = self._accept(*_reset(self._env, calls.draw_seed(self._generator)))
        return observations, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        if not self.agents:
            raise ResetNeeded("No episode is under way. Call `reset` before `step`.")
        actions = to_action(self._action_spec, actions)
        return self._accept(*_step(self._env, self.env_state, actions))

    def state(self) -> np.ndarray:
        """The global state as one vector, with its arrays in the order of their names."""
        if self.env_state is None:
            raise ResetNeeded("Call `reset` before `state`.")
        return np.array(self._global_state)

    def render(self) -> np.ndarray | None:
        return reports.render(self.env_state, self._render_options) if self.render_mode else None

    def _accept(self, state: PyTree, timestep: TimeStep, whole: jax.Array) -> tuple[ByAgent, ...]:
        self.env_state, self._global_state, agents = state, whole, self.possible_agents
        _, terminated, truncated, info = reports.outcome(state, timestep._replace(reward=0))
        self.agents = [] if terminated or truncated else list(agents)
        return (
            {x: to_element(self.observation_spaces[x], timestep.observation[x]) for x in agents},
            {x: float(timestep.reward[x]) for x in agents},
            dict.fromkeys(agents, bool(terminated)),
            dict.fromkeys(agents, bool(truncated)),
            {x: {name: value.item() for name, value in info.items()} for x in agents},
        )


@jax.jit
def _reset(env: MultiAgentEnvironment, seed: Array) -> tuple[PyTree, TimeStep, jax.Array]:
    return _by_agent(env, *calls.reset(env.as_single_agent(), seed))


@jax.jit
def _step(
    env: MultiAgentEnvironment, state: PyTree, actions: Action
) -> tuple[PyTree, TimeStep, jax.Array]:
    return _by_agent(env, *env.as_single_agent().step(state, env.join_actions(actions)))


def _by_agent(
    env: MultiAgentEnvironment, state: PyTree, timestep: TimeStep
) -> tuple[PyTree, TimeStep, jax.Array]:
    timestep, whole = env.agent_timestep(state, timestep)
    return state, timestep, as_vector(whole)
