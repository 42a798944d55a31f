"""Builds the environment and the learner that a run's settings ask for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import metadata

import jax
import numpy as np
from flax import linen

from jaxrl import multi_agent, wrappers
from jaxrl._core.types import EnvLike, Json
from jaxrl.checkpoints import templates
from jaxrl.control import Environment, wrapper_specs
from jaxrl.multi_agent import MAPPO, IndependentPPO, IndependentSAC
from jaxrl.multi_agent.config import MultiAgentConfig
from jaxrl.training import settings as resolving
from jaxrl.training import tasks, vision
from jaxrl.training.settings import AnyAgent, Settings

_TEAMS: dict[str, Callable[..., AnyAgent]] = {
    "ppo": IndependentPPO,
    "mappo": MAPPO,
    "sac": IndependentSAC,
}


def assemble(
    settings: Settings,
    env: EnvLike | None,
    agent: AnyAgent | type[AnyAgent] | None,
    fields: Mapping[str, object],
) -> tuple[Settings, EnvLike, AnyAgent]:
    """From `env`, if it is at hand, and any `agent` of the user's.

    The settings gain what was left open. `fields` are the learner's that no setting can hold, such
    as modules.
    """
    specs = wrapper_specs.with_action_repeat((), settings["action_repeat"])
    specs += vision.wrappers(settings)
    if env is not None:
        env = wrappers.apply(env, specs)
    elif settings["task"] is None:
        raise ValueError("The run is in an environment of your own. Pass it to jaxrl.train again.")
    else:
        env = tasks.load(settings["task"], specs, settings["engine"])
    if "engine" in settings:  # a later `auto` may choose another
        settings = settings | {"engine": env.physics.engine}
    if split := split_of(settings):
        env = multi_agent.split(tasks.unsplit(env), **split)

    learner = resolving.instance(agent or resolving.LEARNERS[settings["agent"]])
    if keys := settings.get("actor_keys"):
        fields = {**fields, "actor_keys": tuple(keys)}
    learner = _with_fields(resolving.configure(learner, settings), fields)
    if "multiagent" not in settings:
        return settings, env, learner
    if settings["multiagent"] is None:
        mapping = {name: str(name) for name in env.action_spec()}
        block = {"policies": list(mapping.values()), "policy_mapping_fn": mapping}
        settings = settings | {"multiagent": block}
    try:
        config = MultiAgentConfig.from_dict({"multiagent": _with_ids(settings["multiagent"], env)})
    except (KeyError, ValueError) as error:
        raise ValueError(f"In multiagent: {error.args[0]}") from error
    return settings, env, _TEAMS[settings["agent"]](config, learner)


def split_of(settings: Settings) -> dict[str, Json] | None:
    """The arguments of `multi_agent.split`, if the run has any."""
    if "split" not in settings:
        return None
    return {"agents": settings["split"], "observation": settings["observation"]}


def describe(name: str, own: object) -> dict[str, str]:
    """What a checkpoint records of the user's own environment or agent, to know it again."""
    if own is None or isinstance(own, type):
        return {}
    found = {name: repr(own) if isinstance(own, Environment) else type(own).__name__}
    if isinstance(own, linen.Module):
        return templates.settings_of(own, name)
    if jax.tree_util.all_leaves([own]):
        return found
    if backend := getattr(getattr(tasks.unsplit(own), "physics", None), "backend", None):
        # Another version compiles one model to other bytes, and may still resume the run.
        version = metadata.version("mujoco-core")
        found[f"{name}'s MuJoCo {version}"] = repr(getattr(backend, "model", ""))
    description, arrays = templates.take_apart(own)
    found |= {f"{name}.{k}": x for k, x in description["settings"].items()}
    for leaf, entry in description["leaves"].items():
        if ".data." not in leaf and entry["array"] in arrays:  # a state, and no parameter
            numbers = np.asarray(arrays[entry["array"]], float)
            found[f"{name}.{leaf}"] = np.array2string(numbers, formatter={"all": "{:.5g}".format})
    return found


def _with_fields(agent: AnyAgent, fields: Mapping[str, object]) -> AnyAgent:
    single = resolving.single(agent)
    for name in (x for x in fields if not hasattr(single, x)):
        raise ValueError(f"{type(single).__name__} has no field {name}, so it cannot be given one.")
    own = single.replace(**fields)
    return own if single is agent else agent.replace(learner=own)


def _with_ids(block: Json, env: EnvLike) -> Json:
    """JSON's keys are text, and an environment's agents may be numbers."""
    if not isinstance(block, dict) or not isinstance(table := block.get("policy_mapping_fn"), dict):
        return block
    ids = {str(agent): agent for agent in env.agents}
    return block | {"policy_mapping_fn": {ids.get(k, k): x for k, x in table.items()}}
