"""All that decides a run's result: a preset, and then the user's overrides."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen

from jaxrl._core import importing, messages
from jaxrl._core.types import EnvLike, Json
from jaxrl.agents import PPO, SAC, SVG, Agent, DAgger
from jaxrl.agents.hyperparameters import POSITIVE, Range
from jaxrl.multi_agent import MultiAgentEnvironment
from jaxrl.multi_agent.learner import MultiAgentLearner
from jaxrl.policies.network import is_recurrent
from jaxrl.training import overrides, vision
from jaxrl.training.overrides import Override, Overrides

Settings = dict[str, Json]
AnyAgent: TypeAlias = Agent[Any, Any]

LEARNERS: dict[str, type[AnyAgent]] = {
    "svg": SVG,
    "ppo": PPO,
    "sac": SAC,
    "dagger": DAgger,
    "mappo": PPO,
}
"""By the setting `agent`. For several agents, it is each policy's learner."""

RUN: Settings = {
    "task": "",
    "agent": "",
    "steps": 10_000_000,
    "seed": 0,
    "action_repeat": 1,
    "engine": "auto",
    "anneal": False,
    "eval_every": 0,
    "eval_episodes": 32,
}
TEAM: Settings = {"split": None, "observation": "local", "multiagent": None}
NETWORKS: Settings = {"actor": None, "critic": None, "actor_keys": None}
"""A run has these only if they are given."""
TEACHER: Settings = {"teacher": None, "teacher_steps": 0}
"""DAgger's, which has one of them: the path of a saved policy, or how long to train one."""

_EVALUATIONS = 10  # unless `eval_every` is given
_TEACHING = 20  # steps of a teacher's for each of its student's, unless `teacher_steps` is given
_NEEDS_SPLIT = "is for a task that is split among agents. Add --split, such as 2x3."
_POSITIVE = (
    "steps",
    "action_repeat",
    "eval_every",
    "learning_rate",
    "teacher_steps",
    "image_size",
    "frame_stack",
)
_RANGES = dict.fromkeys(_POSITIVE, POSITIVE) | {
    "seed": Range("between 0 and 2147483647", lambda x: (x >= 0) & (x < 2**31)),
    "eval_episodes": Range("2 or more", lambda x: x >= 2),
}


def resolve(
    given: Overrides,
    env: EnvLike,
    agent: AnyAgent | type[AnyAgent] | None = None,
    actor: linen.Module | None = None,
) -> Settings:
    """Those of a new run.

    Args:
      given: the user's. Without a `task`, the environment is the user's own.
      env: the task, before any repeat or split.
      agent: the user's own. An instance keeps its hyperparameters, and a class takes its presets'.
      actor: the user's own module.
    """
    task = str(given["task"].value) if "task" in given else None
    is_team = isinstance(env, MultiAgentEnvironment) or "split" in given
    if "pixels" in given and not overrides.convert("pixels", given["pixels"], bool):
        given = {name: x for name, x in given.items() if name != "pixels"}
    if "pixels" in given and (is_team or vision.is_wrapped(env)):
        cause = (
            "is for one agent" if is_team else "adds images, and the environment has them already"
        )
        raise ValueError(f"{given['pixels'].source}: pixels {cause}.")
    sees = "pixels" in given or vision.is_wrapped(env)
    name = name_of(agent) if agent else _choose(given, env, actor, is_team, sees)
    learner = instance(agent or LEARNERS[name])
    settings = RUN | hyperparameters(learner)
    chosen = hyperparameters(learner) if learner is agent else {}
    chosen |= _interpret({k: x for k, x in given.items() if k in settings}, settings, learner)
    preset = _preset(learner, task, env, chosen)
    if learner is agent:
        preset = {k: x for k, x in preset.items() if k in RUN or k not in vars(learner)}
    for unknown in preset.keys() - settings.keys():
        raise ValueError(f"In {name}.presets: {_why_unknown(unknown, settings, learner)}")
    settings |= preset
    if task is None or importing.is_name(task):
        del settings["engine"]
    settings |= {
        x: None
        for x in NETWORKS
        if x in given and x not in settings and hasattr(single(learner), x)
    }
    settings |= vision.SETTINGS if "pixels" in given else {}
    if isinstance(learner, DAgger) and learner.teacher is None:
        source = "teacher" if "teacher" in given else "teacher_steps"
        settings[source] = TEACHER[source]
    elif sees and not isinstance(learner, DAgger):
        settings |= {x: "cnn" for x in ("actor", "critic") if getattr(learner, x, True) is None}
        settings |= {} if learner is agent else vision.smaller_sizes(settings)
    if "split" in given:
        settings |= {x: TEAM[x] for x in ("split", "observation")}
    if is_team and agent is None:
        settings["multiagent"] = None
    settings |= _interpret(given, settings, learner) | {"agent": name, "task": task}
    settings["eval_every"] = settings["eval_every"] or math.ceil(settings["steps"] / _EVALUATIONS)
    if settings.get("teacher_steps") == 0:
        settings["teacher_steps"] = _TEACHING * settings["steps"]
    configure(learner, settings).check_hyperparameters()
    return settings


def resume(
    saved: Settings, given: Overrides, agent: AnyAgent | type[AnyAgent] | None = None
) -> Settings:
    """Those of a run that goes on. Only its length may change."""
    if agent is None and saved["agent"] not in LEARNERS:
        raise ValueError(f"The run is of a {saved['agent']}. Pass it to jaxrl.train again.")
    block = saved.get("multiagent") or {}
    if "multiagent" not in given and any("type" in x for x in block.values() if type(x) is dict):
        raise ValueError(
            "The run's multiagent block names code to import, which is never done on a "
            "checkpoint's word. Pass its --config again."
        )
    values = {} if agent is None else {"agent": name_of(agent)}
    values |= hyperparameters(agent) if isinstance(agent, Agent) else {}
    values |= _interpret(given, saved, instance(agent or LEARNERS[saved["agent"]]))
    for name, value in values.items():
        is_free = name == "steps" or (name, value) == ("engine", "auto")
        if name in ("task", "actor", "critic") and saved.get(name):  # whose file may have moved
            is_free = importing.without_folder(value) == importing.without_folder(saved[name])
        if value != saved.get(name, value) and not is_free:
            source = given[name].source if name in given else "agent"
            raise ValueError(
                f"{source}: The run has {name} {saved[name]}, and cannot be resumed with {value}."
            )
    return saved | {"steps": values.get("steps", saved["steps"])}


def hyperparameters(agent: AnyAgent) -> Settings:
    """Those of its fields that a flag or YAML could give: numbers, words and lists of sizes."""
    found: Settings = {}
    for field in dataclasses.fields(agent):
        value = getattr(agent, field.name)
        if field.name in RUN | TEAM or not field.repr:
            continue
        value = value.item() if isinstance(value, np.generic) else value  # as from np.linspace
        if type(value) in (bool, int, float, str):
            is_float = type(value) is int and field.type in (float, "float")
            found[field.name] = float(value) if is_float else value
        elif type(value) in (tuple, list) and all(type(x) is int for x in value):
            found[field.name] = list(value)
    return found


def configure(agent: AnyAgent, settings: Settings) -> AnyAgent:
    """`agent` with the hyperparameters in `settings`."""
    values = {name: settings.get(name, x) for name, x in hyperparameters(agent).items()}
    return agent.replace(**{k: tuple(x) if isinstance(x, list) else x for k, x in values.items()})


def instance(agent: AnyAgent | type[AnyAgent]) -> AnyAgent:
    return agent() if isinstance(agent, type) else agent


def single(agent: AnyAgent) -> AnyAgent:
    """The learner of each policy."""
    return agent.learner if isinstance(agent, MultiAgentLearner) else agent


def name_of(agent: AnyAgent | type[AnyAgent]) -> str:
    return type(instance(agent)).__name__


def _choose(
    given: Overrides, env: EnvLike, actor: linen.Module | None, is_team: bool, sees: bool
) -> str:
    """The agent that is named, or else the first that can do the task and has every setting."""
    if "agent" in given:
        name, source = str(given["agent"].value).lower(), given["agent"].source
        if name not in LEARNERS:
            raise ValueError(messages.unknown("agent", name, LEARNERS))
        if name == "mappo" and not is_team:
            raise ValueError(f"{source}: mappo {_NEEDS_SPLIT}")
        if name in ("svg", "dagger") and is_team:
            raise ValueError(f"{source}: {name} is for one agent. Several take mappo, ppo or sac.")
        return name
    able = ["mappo" if is_team else "ppo", "sac"]
    # A critic of the user's own takes no action, unless it was written for a named agent.
    if not (is_team or "critic" in given or is_recurrent(actor)):
        parts = jax.tree.leaves(env.action_spec())
        if all(jnp.issubdtype(x.dtype, jnp.floating) for x in parts):
            able.insert(0, "svg")
        if sees or given.keys() & TEACHER:
            return "dagger"
    return max(able, key=lambda x: len(given.keys() & hyperparameters(LEARNERS[x]())))


def _preset(agent: AnyAgent, task: str | None, env: EnvLike, given: Settings) -> Settings:
    if isinstance(agent, MultiAgentLearner) and not agent.presets:
        agent.validate()
        return {k: x for k, x in _preset(agent.learner, task, env, given).items() if k in RUN}
    preset = {**agent.recipe(env, given)}
    preset |= {**agent.presets.get("*", {}), **agent.presets.get(task or "*", {})}
    for heir in itertools.takewhile(_inherits_presets, type(agent).__mro__):
        preset = {k: x for k, x in preset.items() if k not in vars(heir)}  # its own defaults hold
    return {name: list(x) if isinstance(x, tuple) else x for name, x in preset.items()}


def _inherits_presets(kind: type) -> bool:
    return not vars(kind).keys() & {"presets", "recipe"}


def _interpret(given: Overrides, settings: Mapping[str, Json], agent: AnyAgent) -> Settings:
    """Each override as a value of the type that it has in `settings`."""
    values, ranges = {}, {**agent.hyperparameter_ranges, **_RANGES}
    for name, override in given.items():
        if name not in settings:
            raise ValueError(f"{override.source}: {_why_unknown(name, settings, agent)}")
        if name in overrides.NESTED:
            values[name] = _nested(name, override, agent)
        elif name == "actor_keys":
            values[name] = overrides.words(name, override)
        else:
            kind = str if settings[name] is None else type(settings[name])
            value = overrides.convert(name, override, kind, ranges.get(name))
            values[name] = value.lower() if name == "agent" else value
    return values


def _why_unknown(name: str, settings: Mapping[str, Json], agent: AnyAgent) -> str:
    if name == "engine":
        return "engine is for a task that is given by name. Choose it where you build the physics."
    if name == "split" or (name in NETWORKS and hasattr(single(agent), name)):
        return f"The run has no {name}, and cannot be given one."
    if name in vision.SETTINGS:
        return f"{name} is for a run that learns from images. Add --pixels to a new one."
    if name in TEACHER:
        return f"{name} is for dagger, when it has no other teacher."
    if name in TEAM:
        return f"{name} {_NEEDS_SPLIT}"
    if name in vars(single(agent)):
        return f"{name} is no setting of a run. Give it to the agent, and pass that as `agent`."
    for owner, kind in LEARNERS.items():
        if name in hyperparameters(kind()) and type(agent) in LEARNERS.values():
            return f"{name} is a setting of {owner}, and the agent is {name_of(agent).lower()}."
    return messages.unknown("setting", name, settings)


def _nested(name: str, override: Override, agent: AnyAgent) -> Json:
    """A policy's own hyperparameters are read as the run's are. The rest is checked when used."""
    value = overrides.structure(name, override)
    match value:
        case {"policies": dict(policies)} if name == "multiagent":
            for policy, spec in policies.items():
                if isinstance(spec, list) and len(spec) == 4 and isinstance(spec[3], dict):
                    source = f"{override.source}, policy {policy}"
                    own = {k.replace("-", "_"): Override(x, source) for k, x in spec[3].items()}
                    spec[3] = _interpret(own, hyperparameters(agent), agent)
    return value
