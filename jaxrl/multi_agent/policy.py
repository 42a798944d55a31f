"""Every agent's policy, as one policy."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import jax
from flax import struct

from jaxrl._core import messages, trees
from jaxrl._core.types import Memory
from jaxrl.batch import SampleBatch
from jaxrl.control import wrapper_specs
from jaxrl.control.observation import infer_spec
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.distributions import Joint
from jaxrl.multi_agent import callables, joining, spaces
from jaxrl.multi_agent.batch import MultiAgentBatch
from jaxrl.multi_agent.callables import Function
from jaxrl.multi_agent.config import AgentID, MultiAgentConfig, PolicySpec, check_target, in_order
from jaxrl.multi_agent.environment import ByAgent, MultiAgentEnvironment, check_environment
from jaxrl.multi_agent.spaces import Spaces
from jaxrl.policies import MLPPolicy, Policy, base, fit

_OF_THE_NETWORK = ("hidden_sizes", "activation")


class JointPolicy(Policy):
    """Policies by id, and which agent follows which. Agents act independently.

    Attributes:
      mapping: pairs of an agent and a policy's id. A dict will do.
      observation_fn: what rollouts pass the environment's observations through.
    """

    policies: dict[str, Policy]
    mapping: tuple[tuple[AgentID, str], ...] = struct.field(pytree_node=False)
    observation_fn: Function | None = struct.field(pytree_node=False, default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.mapping, tuple):  # so it comes from a user, not from unflattening
            object.__setattr__(self, "mapping", tuple(dict(self.mapping).items()))
            self.validate()

    @classmethod
    def create(
        cls,
        env: MultiAgentEnvironment,
        config: MultiAgentConfig,
        key: jax.Array,
        policies: Mapping[str, Policy] | None = None,
    ) -> Self:
        """The policies of `config`, mapped to the agents of `env`.

        Those that are not among `policies` are untrained, and made for their agents' spaces.
        """

        def network(name: str, spaces: Spaces, key: jax.Array) -> MLPPolicy:
            settings = config.policies[name].config or {}
            options = {x: settings[x] for x in _OF_THE_NETWORK if x in settings}
            return MLPPolicy.create(spaces.observation, spaces.action, key, **options)

        return cls.create_with(env, config, key, policies or {}, network)

    def observe(self, observations: ByAgent, global_state: Any = None) -> ByAgent:
        """What the policies see of the environment's observations."""
        if self.observation_fn is None:
            return observations
        agents = list(self.agents)
        ordered = {agent: observations[agent] for agent in agents}
        seen = callables.call(self.observation_fn, ordered, global_state=global_state)
        if not isinstance(seen, Mapping) or not seen.keys() >= set(agents):
            raise ValueError(f"observation_fn must return a dict with each of the agents {agents}.")
        return trees.as_arrays({agent: seen[agent] for agent in agents})

    def distribution(self, observation: ByAgent) -> Joint:
        """Over a dict of actions by agent, for what `observe` gave, which is what logs hold."""
        if self.has_memory:
            super().distribution(observation)  # which raises
        return self.step(self.initial_memory(), observation)[1]

    def initial_memory(self) -> dict[AgentID, Memory]:
        """Each agent's own, also where they share a policy."""
        return {agent: self.policies[id_].initial_memory() for agent, id_ in self.mapping}

    def step(self, memory: Memory, observation: ByAgent) -> tuple[dict[AgentID, Memory], Joint]:
        if not isinstance(observation, Mapping) or observation.keys() != dict(self.mapping).keys():
            raise ValueError(
                f"A JointPolicy takes observations by agent, of {list(dict(self.mapping))}. To "
                "evaluate it on logs, pass them through its `joint_batch`."
            )
        memory, parts = dict(memory), {}
        for x, id_ in self.mapping:
            memory[x], parts[x] = base.step(self.policies[id_], memory[x], observation[x])
        return memory, Joint(parts)

    def joint_batch(
        self,
        batch: MultiAgentBatch,
        *,
        reward_of: AgentID | None = None,
        agents: Sequence[AgentID] | None = None,
    ) -> SampleBatch:
        """A row for each step of the environment, on which any estimator can evaluate this policy.

        Observations and actions are dicts by agent, and the probability is the product of the
        agents'. The reward is their mean, or that of the agent `reward_of`. `agents` says whom
        each `agent_index` stands for, in logs that jaxrl did not make. Not under `jit`.
        """
        return joining.join(batch, dict(self.mapping), reward_of, agents)

    @classmethod
    def create_with(
        cls,
        env: MultiAgentEnvironment,
        config: MultiAgentConfig,
        key: jax.Array,
        given: Mapping[str, Policy],
        network: Callable[[str, Spaces, jax.Array], Policy],
    ) -> Self:
        """As `create`, with `network(id, spaces, key)` to make each one of no class of its own."""
        check_environment(env)
        check_config(config)
        if not isinstance(given, Mapping):
            raise TypeError("policies must be a dict by id, such as a JointPolicy's `policies`.")
        for name in given.keys() - config.policies.keys():
            raise ValueError(messages.unknown("policy", name, config.policies))
        mapping = tuple((agent, config.policy_of(agent)) for agent in env.agents)
        joint = cls({}, mapping, config.observation_fn)
        by_agent, groups, policies = joint._spaces(env), joint.groups(), dict(given)

        for number, (name, spec) in enumerate(sorted(config.policies.items())):
            agents = {agent: by_agent[agent] for agent in groups.get(name, ())}
            if not agents and name not in given and any(x is None for x in spec[1:3]):
                agents = _any_of(name, by_agent)
            own_key, found = jax.random.fold_in(key, number), spaces.infer(name, spec, agents)
            if name not in given and spec.policy_class in (None, MLPPolicy):
                policies[name] = network(name, found, own_key)
            elif name not in given:
                policies[name] = _of_own_class(name, spec, found, own_key)
        joint = joint.replace(policies={name: policies[name] for name in config.policies})
        joint.validate()
        for agent, name in mapping:
            misfit = f"Policy {name!r} does not fit agent {agent!r}."
            fit.check(joint.policies[name], *by_agent[agent], misfit)
        return joint.with_wrappers(wrapper_specs.of(env))

    def with_wrappers(self, wrappers: Wrappers) -> Self:
        members = {name: x.with_wrappers(wrappers) for name, x in self.policies.items()}
        return self.replace(policies=members, wrappers=wrappers)

    @property
    def agents(self) -> tuple[AgentID, ...]:
        return in_order(dict(self.mapping))

    def validate(self) -> None:
        for agent, name in self.mapping:
            check_target(agent, name, self.policies)
        for name, policy in self.policies.items():
            if not isinstance(policy, Policy) or isinstance(policy, JointPolicy):
                raise TypeError(f"Policy {name!r} must be one agent's Policy, not {policy!r}.")

    def groups(self) -> dict[str, list[AgentID]]:
        """The agents of each policy that has any."""
        groups: dict[str, list[AgentID]] = {}
        for agent in self.agents:
            groups.setdefault(dict(self.mapping)[agent], []).append(agent)
        return groups

    def _spaces(self, env: MultiAgentEnvironment) -> dict[AgentID, Spaces]:
        def first(key: jax.Array) -> ByAgent:
            state, timestep = env.as_single_agent().reset(key)
            return self.observe(*env.agent_views(state, timestep.observation))

        seen = jax.eval_shape(first, jax.random.key(0))
        return {x: Spaces(infer_spec(seen[x]), spec) for x, spec in env.action_spec().items()}


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands in for the `observation_fn` of a policy that was loaded."""

    __name__: str

    def __call__(self, observations: ByAgent) -> NoReturn:
        raise ValueError(
            f"The policy needs its observation_fn, {self.__name__}, whose code is not saved. "
            "In Python, restore it with `policy.replace(observation_fn=...)`."
        )


def check_config(config: Any) -> None:
    if not isinstance(config, MultiAgentConfig):
        raise TypeError(f"config must come from MultiAgentConfig.from_dict, unlike {config!r}.")


def _any_of(name: str, agents: dict[AgentID, Spaces]) -> dict[AgentID, Spaces]:
    """For a policy that no agent follows: all the agents, if they are alike."""
    try:
        spaces.infer(name, PolicySpec(), agents)
    except ValueError as error:
        raise ValueError(
            f"No agent is mapped to policy {name!r}, and the agents differ, so its spaces cannot "
            "be inferred. Give them in its PolicySpec, or leave it out."
        ) from error
    return agents


def _of_own_class(name: str, spec: PolicySpec, spaces: Spaces, key: jax.Array) -> Policy:
    kind: Any = spec.policy_class
    if not isinstance(kind, type) or not issubclass(kind, Policy):
        raise ValueError(f"The policy_class of {name!r} must subclass jaxrl.Policy, not {kind!r}.")
    if create := getattr(kind, "create", None):
        return create(*spaces, key, **spec.config or {})
    return kind(**spec.config or {})
