"""The settings of a run whose task is split among agents, and the learner that they make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.multi_agent import MAPPO, IndependentPPO, IndependentSAC
from jaxrl.multi_agent.config import MultiAgentConfig

DEFAULTS: dict[str, Any] = {"split": None, "observation": "local", "multiagent": None}
_LEARNERS: dict[str, Any] = {"ppo": IndependentPPO, "mappo": MAPPO, "sac": IndependentSAC}


def split_of(settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """The arguments of `multi_agent.split`, if the run has any."""
    if "split" not in settings:
        return None
    return {"agents": settings["split"], "observation": settings["observation"]}


def policy_for_each(agents: Sequence[Any]) -> dict[str, Any]:
    """The `multiagent` block of a run that was given none."""
    return {"policies": list(agents), "policy_mapping_fn": {agent: agent for agent in agents}}


def names_code(block: Mapping[str, Any] | None) -> bool:
    return any(isinstance(value, dict) and "type" in value for value in (block or {}).values())


def make_agent(settings: Mapping[str, Any], learner: Any) -> Any:
    try:
        config = MultiAgentConfig.from_dict({"multiagent": settings["multiagent"]})
    except (KeyError, ValueError) as error:
        raise ValueError(f"In multiagent: {error.args[0]}") from error
    return _LEARNERS[settings["agent"]](config, learner)
