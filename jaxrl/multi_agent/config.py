"""The `multiagent` block of RLlib's configuration, checked and normalised."""

from __future__ import annotations

import dataclasses
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, Self

from jaxrl._core import messages
from jaxrl._core.types import Spec
from jaxrl.batch.schema import DEFAULT_POLICY_ID
from jaxrl.multi_agent import callables
from jaxrl.multi_agent.callables import Function

AgentID = str | int

_CHOICES = {
    "count_steps_by": ("env_steps", "agent_steps"),
    "replay_mode": ("independent", "lockstep"),
}
_logger = logging.getLogger(__name__)


Block = Mapping[str, Any]
"""A part of RLlib's configuration, as the user gave it."""


class PolicySpec(NamedTuple):
    """How to make one policy. What is None is inferred.

    Attributes:
      policy_class: a subclass of `Policy`, in place of `MLPPolicy`.
      observation_space, action_space: dm_env's specs or Gymnasium's spaces.
      config: the hyperparameters in which this policy differs, or its class's arguments.
    """

    policy_class: Any = None
    observation_space: Spec = None
    action_space: Spec = None
    config: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class MultiAgentConfig:
    """The whole block. Build it with `from_dict`.

    Attributes:
      policy_mapping_fn: from an agent's id to a policy's.
      policies_to_train: ids, or a function of an id.
      policy_map_capacity, policy_map_cache: have no effect, as every policy stays in memory.
    """

    policies: dict[str, PolicySpec]
    policy_mapping_fn: Function
    policies_to_train: tuple[str, ...] | Function
    observation_fn: Function | None
    replay_mode: str
    count_steps_by: str
    policy_map_capacity: int
    policy_map_cache: Any

    @classmethod
    def from_dict(cls, config: Block) -> Self:
        """From a configuration with the key "multiagent", or from that block itself.

        It raises as `check_multi_agent` does, and imports any code that the block names.
        """
        block = _as_mapping("config", config)
        if "multiagent" in block:
            block = _as_mapping("multiagent", block["multiagent"] or {})
        for key in block:
            if key not in KEYS:
                raise KeyError(messages.unknown("multiagent key", key, KEYS))

        policies = _policies(block.get("policies"))
        choices = {key: _choice(key, block.get(key, x[0])) for key, x in _CHOICES.items()}
        observe = block.get("observation_fn")
        return cls(
            policies=policies,
            policy_mapping_fn=_mapping(block.get("policy_mapping_fn"), policies),
            policies_to_train=_to_train(block.get("policies_to_train"), policies),
            observation_fn=None if observe is None else callables.build("observation_fn", observe),
            policy_map_capacity=block.get("policy_map_capacity", 100),
            policy_map_cache=block.get("policy_map_cache"),
            **choices,
        )

    @property
    def is_multi_agent(self) -> bool:
        """False if the only policy is `default_policy`, however many agents share it."""
        return list(self.policies) != [DEFAULT_POLICY_ID]

    def __eq__(self, other: object) -> bool:
        try:
            return isinstance(other, MultiAgentConfig) and vars(self) == vars(other)
        except (TypeError, ValueError):  # specs hold different arrays, which costs only a trace
            return False

    def __hash__(self) -> int:  # it is static under `jit`, and specs do not hash
        return hash((*sorted(self.policies), self.replay_mode, self.count_steps_by))

    def policy_of(self, agent: AgentID) -> str:
        if self.policy_mapping_fn is _to_default and DEFAULT_POLICY_ID not in self.policies:
            raise ValueError(
                f"Agent {agent!r} is not mapped to any of {list(self.policies)}: there is no "
                "policy_mapping_fn."
            )
        policy = _ask("policy_mapping_fn", self.policy_mapping_fn, agent)
        if policy is None:
            raise ValueError(f"policy_mapping_fn does not map agent {agent!r} to a policy.")
        check_target(agent, policy, self.policies)
        return policy

    def trains(self, policy: str) -> bool:
        if callable(self.policies_to_train):
            return bool(_ask("policies_to_train", self.policies_to_train, policy))
        return policy in self.policies_to_train


KEYS = tuple(field.name for field in dataclasses.fields(MultiAgentConfig))


def check_multi_agent(config: Block) -> tuple[dict[str, PolicySpec], bool]:
    """The policies of `config["multiagent"]`, and whether any is not `default_policy`.

    `config` is left as it is. `MultiAgentConfig.from_dict` gives the rest of the block.

    Raises:
      KeyError: the block is missing or has an unknown key, or a policy's id is not a string.
      ValueError: a key has a value that it cannot have.
    """
    if "multiagent" not in _as_mapping("config", config):
        raise KeyError("The configuration has no key 'multiagent'.")
    checked = MultiAgentConfig.from_dict(config)
    return checked.policies, checked.is_multi_agent


def in_order(agents: Iterable[AgentID]) -> tuple[AgentID, ...]:
    """Sorted, with numbers by their value. So logs, policies and environments agree on places."""

    def key(agent: AgentID) -> tuple[str, str]:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), str(agent)), str(agent)

    return tuple(sorted(agents, key=key))


def check_target(agent: AgentID, policy: object, policies: Collection[str]) -> None:
    if not isinstance(policy, str) or policy not in policies:
        cause = messages.unknown("policy", policy, policies)
        raise ValueError(f"Agent {agent!r} is mapped to an unknown policy. {cause}")


@dataclasses.dataclass(frozen=True)
class _Table:
    policies: dict[AgentID, str]

    def __call__(self, agent: AgentID, *_: object, **__: object) -> str | None:
        return self.policies.get(agent)


def _to_default(agent: AgentID, *_: object, **__: object) -> str:
    return DEFAULT_POLICY_ID


def _ask(key: str, function: Function, name: AgentID) -> Any:
    try:
        return function(name)
    except Exception as error:
        raise ValueError(
            f"{key} raises {error!r} for {name!r}. It is asked before anything runs, so any "
            "episode, worker or batch that it takes is None."
        ) from error


def _as_mapping(name: str, value: object) -> Block:
    if not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a dict, not {value!r}.")
    return value


def _choice(key: str, value: object) -> Any:
    if value not in _CHOICES[key]:
        raise ValueError(f"{key} must be {' or '.join(_CHOICES[key])}, not {value!r}.")
    return value


def _ids(key: str, value: object, wanted: str) -> list[Any]:
    """In their own order or, for a set, whose order differs from run to run, sorted."""
    if isinstance(value, str):
        raise ValueError(f"{key} must be {wanted}, not a string. Write [{value!r}].")
    if not isinstance(value, list | tuple | Set | Mapping):
        raise ValueError(f"{key} must be {wanted}, not {value!r}.")
    return sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)


def _policies(given: Any) -> dict[str, PolicySpec]:
    policies = {}
    for name in _ids("policies", given or [DEFAULT_POLICY_ID], "ids, or a dict of their specs"):
        if not isinstance(name, str):
            raise KeyError(f"A policy's id must be a string, not {name!r}.")
        is_described = given and isinstance(given, Mapping)
        policies[name] = _spec(name, given[name] if is_described else PolicySpec())
    return policies


def _spec(name: str, value: object) -> PolicySpec:
    fields = PolicySpec._fields
    if isinstance(value, str) or not isinstance(value, Sequence) or len(value) != len(fields):
        raise ValueError(
            f"The spec of policy {name!r} must be a PolicySpec or [{', '.join(fields)}], not "
            f"{value!r}. For policies with no specs, give a list of ids."
        )
    spec = PolicySpec(*value)
    settings = {} if spec.config is None else spec.config
    return spec._replace(config=dict(_as_mapping(f"The config of policy {name!r}", settings)))


def _mapping(given: object, policies: Collection[str]) -> Function:
    if given is None:
        return _to_default
    # An agent may be called "type" too.
    if isinstance(given, Mapping) and ("type" not in given or given["type"] in list(policies)):
        for agent, policy in given.items():
            check_target(agent, policy, policies)
        return _Table(dict(given))
    if not isinstance(given, Mapping) and not callable(given):
        raise ValueError(
            "policy_mapping_fn must be a function, a table {agent: policy} or "
            f'{{"type": "package.Name"}}, not {given!r}.'
        )
    return callables.of_one_argument(callables.build("policy_mapping_fn", given))


def _to_train(given: object, policies: Collection[str]) -> tuple[str, ...] | Function:
    if given is None:
        return tuple(policies)
    if callable(given):
        return callables.of_one_argument(given)
    if isinstance(given, Mapping) and any(isinstance(x, bool) for x in given.values()):
        raise ValueError(f"policies_to_train must list the ids to train, unlike {given!r}.")
    names = _ids("policies_to_train", given, "a list of ids or a function")
    if not names:
        _logger.warning("policies_to_train is empty, so no policy will learn.")
    for name in names:
        if name not in list(policies):
            raise ValueError(f"In policies_to_train: {messages.unknown('policy', name, policies)}")
    return tuple(dict.fromkeys(names))
