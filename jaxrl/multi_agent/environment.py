"""Environments whose observations, actions and rewards are dicts by agent."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
from dm_env import TimeStep
from flax import struct

from jaxrl._core import trees
from jaxrl._core.types import Observation, PyTree
from jaxrl.control.checks import as_pair, as_scalar, conform_action
from jaxrl.control.foreign import Foreign
from jaxrl.control.observation import infer_spec
from jaxrl.multi_agent.config import AgentID, in_order

ByAgent = dict[AgentID, PyTree]


class MultiAgentEnvironment(trees.Base, abc.ABC):
    """A pytree with pure methods, in which all agents act at each step, and end together.

    A time step's `observation` and `reward` are dicts by agent. Its `step_type` and `discount`
    are shared.
    """

    has_agents: ClassVar[bool] = True

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> tuple[PyTree, TimeStep]:
        """The state and the time step of a new episode."""

    @abc.abstractmethod
    def step(self, state: PyTree, actions: ByAgent) -> tuple[PyTree, TimeStep]:
        """One step. Rollouts, learners and adapters call `reset` after LAST."""

    @abc.abstractmethod
    def action_spec(self) -> ByAgent:
        """Each agent's. Its keys are the agents' ids."""

    @property
    def agents(self) -> tuple[AgentID, ...]:
        """Sorted, with agent_2 before agent_10."""
        return in_order(self.action_spec())

    def observation_spec(self) -> ByAgent:
        """Each agent's. By default, that of a first observation."""
        observations = jax.eval_shape(self.reset, jax.random.key(0))[1].observation
        return {x: infer_spec(seen) for x, seen in self._by_agent(observations).items()}

    def global_state(self, state: PyTree) -> PyTree:
        """What a central critic sees. None, the default, stands for all the observations."""
        return None

    # What runs this environment steps `as_single_agent()`, and translates with the others. So a
    # subclass that is a view of an `Environment` can leave restarts and divergence to that.

    def as_single_agent(self) -> PyTree:
        return Foreign(_Checked(self), None)

    def join_actions(self, actions: ByAgent) -> PyTree:
        return conform_action(actions, self.action_spec())

    def agent_views(self, state: PyTree, observation: Observation) -> tuple[ByAgent, PyTree]:
        """The agents' observations, and the global state."""
        whole = self.global_state(state.inner)
        return observation, observation if whole is None else trees.as_arrays(whole)

    def agent_rewards(self, reward: object) -> ByAgent:
        """One number is every agent's."""
        if isinstance(reward, Mapping):
            return self._by_agent(reward, "The reward")
        return dict.fromkeys(self.agents, reward)

    def agent_timestep(self, state: PyTree, timestep: TimeStep) -> tuple[TimeStep, PyTree]:
        """A simulated time step by agent, and the global state."""
        observations, whole = self.agent_views(state, timestep.observation)
        rewards = self.agent_rewards(timestep.reward)
        return timestep._replace(observation=observations, reward=rewards), whole

    def _by_agent(self, values: object, name: str = "The observation") -> ByAgent:
        if not isinstance(values, Mapping) or not values.keys() >= set(self.agents):
            found = f"has {list(values)}" if isinstance(values, Mapping) else "is no dict"
            raise ValueError(f"{name} needs an entry for each of {list(self.agents)}, and {found}.")
        return {agent: values[agent] for agent in self.agents}


def check_environment(env: object) -> None:
    if not isinstance(env, MultiAgentEnvironment):
        raise TypeError(
            f"env must be a MultiAgentEnvironment, such as `multi_agent.split` gives, not {env!r}."
        )
    if not isinstance(spec := env.action_spec(), Mapping) or not spec:
        raise ValueError(f"action_spec must give a dict by agent, not {spec}.")


class _Checked(struct.PyTreeNode):
    """A user's environment, whose time steps all have one structure."""

    env: MultiAgentEnvironment

    def action_spec(self) -> ByAgent:
        return self.env.action_spec()

    def reset(self, key: jax.Array) -> tuple[PyTree, TimeStep]:
        state, timestep = as_pair("reset", self.env.reset(key), "(state, timestep)")
        return state, self._conform(timestep._replace(reward=0, discount=1))

    def step(self, state: PyTree, actions: ByAgent) -> tuple[PyTree, TimeStep]:
        state, timestep = as_pair("step", self.env.step(state, actions), "(state, timestep)")
        return state, self._conform(timestep)

    def _conform(self, timestep: TimeStep) -> TimeStep:
        if any(isinstance(x, Mapping) for x in (timestep.step_type, timestep.discount)):
            raise ValueError("All agents end together: step_type and discount are not by agent.")
        rewards = self.env.agent_rewards(timestep.reward)
        return TimeStep(
            as_scalar("The step_type", timestep.step_type, jnp.int32),
            {x: as_scalar(f"The reward of {x!r}", value, float) for x, value in rewards.items()},
            as_scalar("The discount", timestep.discount, float),
            self.env._by_agent(timestep.observation),
        )
