"""Divides one body's actuators among agents."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import TimeStep, specs
from flax import struct

from jaxrl._core import messages, trees
from jaxrl._core.types import Observation, PyTree
from jaxrl.control import Environment, EnvState
from jaxrl.control.wrapper_specs import Wrappers, WrapperSpec
from jaxrl.multi_agent.environment import ByAgent, MultiAgentEnvironment

Group = Sequence[str | int]
View = tuple[tuple[str, str, tuple[int, ...]], ...]
"""For each array of a local observation: its name, a field of `Data`, and the places in that.

A place of -1 is padding.
"""

_OBSERVATIONS = ("local", "full")


def split(
    env: Environment,
    agents: str | Mapping[str, Group] | Sequence[Group],
    observation: str = "local",
) -> Split:
    """`env`, with each of its actuators driven by one agent. Every agent gets the task's reward.

    Args:
      env: a task on MuJoCo, whose action has a number for each actuator.
      agents: a preset such as "2x3", or each agent's actuators: by their names, their joints'
        names or their numbers. Agents in a list are called agent_0, agent_1 and so on.
      observation: "local" for an agent's own joints, their neighbours and the root, or "full" for
        the task's observation, which is the global state too.
    """
    from jaxrl.multi_agent import anatomy, partitions  # which import MuJoCo

    if observation not in _OBSERVATIONS:
        raise ValueError(messages.unknown("kind of observation", observation, _OBSERVATIONS))
    model = anatomy.model_of(env)
    groups = partitions.resolve(model, agents)
    views = anatomy.local_views(model, list(groups.values())) if observation == "local" else None
    return Split(env, tuple(groups.items()), views)


class Split(MultiAgentEnvironment):
    """Steps `unsplit` itself, so it has that environment's states, restarts and divergence."""

    unsplit: Environment
    _groups: tuple[tuple[str, tuple[int, ...]], ...] = struct.field(pytree_node=False)
    _local: tuple[View, ...] | None = struct.field(pytree_node=False, repr=False)

    @property
    def wrappers(self) -> Wrappers:
        """Those of `unsplit`, less any action bounds that are not the same for every agent."""

        def shared(spec: WrapperSpec) -> WrapperSpec:
            if spec.action_bounds is None:
                return spec
            is_uniform = not any(map(np.ndim, (*spec.arguments, *spec.action_bounds)))
            return spec if is_uniform else spec._replace(action_bounds=None)

        return tuple(map(shared, self.unsplit.wrappers))

    @jax.jit
    def reset(self, key: jax.Array) -> tuple[EnvState, TimeStep]:
        state, timestep = self.unsplit.reset(key)
        return state, self.agent_timestep(state, timestep)[0]

    @jax.jit
    def step(self, state: EnvState, actions: ByAgent) -> tuple[EnvState, TimeStep]:
        state, timestep = self.unsplit.step(state, self.join_actions(actions))
        return state, self.agent_timestep(state, timestep)[0]

    def action_spec(self) -> ByAgent:
        spec = self.unsplit.action_spec()

        def part(group: tuple[int, ...]) -> specs.Array:
            if not isinstance(spec, specs.BoundedArray):
                return spec.replace(shape=(len(group),))
            bounds = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
            return specs.BoundedArray((len(group),), spec.dtype, *(x[list(group)] for x in bounds))

        return {agent: part(group) for agent, group in self._groups}

    def global_state(self, state: EnvState) -> PyTree:
        return trees.zero_non_finite(self.unsplit.observation_of(state))

    def as_single_agent(self) -> Environment:
        return self.unsplit

    def join_actions(self, actions: ByAgent) -> jax.Array:
        actions = super().join_actions(actions)
        places = np.argsort([x for _, group in self._groups for x in group])
        return _pick(
            jnp.concatenate([actions[agent] for agent, _ in self._groups]), places.tolist()
        )

    def agent_views(self, state: EnvState, observation: Observation) -> tuple[ByAgent, PyTree]:
        if self._local is None:
            return dict.fromkeys(self.agents, observation), observation
        data = state.physics.data
        views = [
            OrderedDict((name, _pick(getattr(data, field), places)) for name, field, places in view)
            for view in self._local
        ]
        return trees.zero_non_finite(dict(zip(dict(self._groups), views, strict=True))), observation


def _pick(vector: jax.Array, places: Sequence[int]) -> jax.Array:
    """Slices of consecutive places, which XLA copies faster than it gathers."""
    runs = np.split(places, np.flatnonzero((np.diff(places) != 1) | np.less(places[:-1], 0)) + 1)
    zero = jnp.zeros(1, vector.dtype)
    return jnp.concatenate([zero if run[0] < 0 else vector[run[0] : run[-1] + 1] for run in runs])
