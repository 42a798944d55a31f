"""All that decides a run's result: a preset, and then the user's overrides."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

from jaxrl._core import messages
from jaxrl.agents import PPO, SAC, hyperparameters
from jaxrl.agents.hyperparameters import Range
from jaxrl.training import overrides, presets, teams
from jaxrl.training.overrides import Override, Overrides

Settings = dict[str, Any]

_AGENTS: dict[str, Any] = {"ppo": PPO, "sac": SAC}
_LEARNER_OF = {"ppo": "ppo", "mappo": "ppo", "sac": "sac"}
_RUN: Settings = {
    "task": "",
    "agent": "ppo",
    "steps": 0,
    "seed": 0,
    "action_repeat": 1,
    "engine": "auto",
    "anneal": False,
    "eval_every": 0,
    "eval_episodes": 32,
}
_FLAGS = (
    "config",
    "json",
    "out",
    "overwrite",
    "resume",
)  # the command's own, which may be mistyped too
_NEEDS_SPLIT = "is for a task that is split among agents. Add --split, such as 2x3."
_EVALUATIONS = 10  # unless `eval_every` is given

_RANGES = hyperparameters.FLOATS | {
    "warmup_steps": hyperparameters.NOT_NEGATIVE,
    "seed": Range("between 0 and 2147483647", lambda x: 0 <= x < 2**31),
    "eval_episodes": Range("2 or more", lambda x: x >= 2),
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def resolve(given: Overrides) -> Settings:
    """Those of a new run."""
    if "task" not in given:
        raise ValueError("Name a task from `jaxrl list`.")
    task = given["task"].text
    agent = presets.agent_for(task)
    agent = "mappo" if "split" in given and agent == "ppo" else agent
    agent = given["agent"].text.lower() if "agent" in given else agent
    if agent not in _LEARNER_OF:
        raise ValueError(messages.unknown("agent", agent, _LEARNER_OF))
    if agent == "mappo" and "split" not in given:
        raise ValueError(f"{given['agent'].source}: mappo {_NEEDS_SPLIT}")
    preset = presets.of(_LEARNER_OF[agent], task)
    settings: Settings = _RUN | _defaults(agent) | preset | {"agent": agent}
    settings |= teams.DEFAULTS if "split" in given else {}
    settings |= _interpret(given, settings, agent)
    settings["eval_every"] = settings["eval_every"] or math.ceil(settings["steps"] / _EVALUATIONS)
    make_agent(settings)._check()
    return settings


def resume(saved: Settings, given: Overrides) -> Settings:
    """Those of a run that goes on. Only its length may change."""
    values = _interpret(given, saved, saved["agent"])
    if teams.names_code(saved.get("multiagent")) and "multiagent" not in given:
        raise ValueError(
            "The run's multiagent block names code to import, which is never done on a "
            "checkpoint's word. Pass its --config again."
        )
    for name, value in values.items():
        if value != saved[name] and name != "steps" and (name, value) != ("engine", "auto"):
            raise ValueError(
                f"{given[name].source}: The run has {name} {saved[name]}, and cannot be resumed "
                f"with {value}."
            )
    return saved | {"steps": values.get("steps", saved["steps"])}


def make_agent(settings: Settings) -> Any:
    """For a run with a split, that is the learner of each policy."""
    defaults = _defaults(settings["agent"])
    values = defaults | {name: x for name, x in settings.items() if name in defaults}
    kind = _AGENTS[_LEARNER_OF[settings["agent"]]]
    return kind(**values | {"hidden_sizes": tuple(values["hidden_sizes"])})


def flags() -> str:
    """For the command's help."""

    def listed(names: Iterable[str]) -> str:
        return ", ".join(f"--{name.replace('_', '-')}" for name in names if name != "task")

    of_agents = (f"Of {name}: {listed(_defaults(name))}." for name in _AGENTS)
    for_teams = f"For several agents: {listed(teams.DEFAULTS)}, and --agent mappo."
    return "\n\n".join([f"Settings: {listed(_RUN)}.", *of_agents, for_teams])


def _defaults(agent: str) -> Settings:
    fields = dataclasses.fields(_AGENTS[_LEARNER_OF[agent]])
    values: Settings = {x.name: x.default for x in fields if x.name not in ("_class", "mesh")}
    return values | {"hidden_sizes": list(values["hidden_sizes"])}


def _interpret(given: Overrides, settings: Mapping[str, Any], agent: str) -> Settings:
    values = {}
    for name, override in given.items():
        if name not in settings:
            cause = messages.unknown("setting", name, [*settings, *_FLAGS * override.is_flag])
            for owner in (x for x in _AGENTS if name in _defaults(x)):
                cause = f"{name} is a setting of {owner}, and the agent is {agent}."
            cause = f"{name} {_NEEDS_SPLIT}" if name in teams.DEFAULTS else cause
            cause = "The run has no split, and cannot be given one." if name == "split" else cause
            raise ValueError(f"{override.source}: {cause}")
        if name in overrides.NESTED:
            values[name] = _nested(name, override, agent)
        else:
            values[name] = _value(name, override, type(settings[name]))
    return values


def _nested(name: str, override: Override, agent: str) -> Any:
    """A policy's own hyperparameters are read as the run's are. The rest is checked when used."""
    value = overrides.structure(name, override)
    if value is None:
        raise ValueError(f"{override.source}: {name} needs a value.")
    match value:
        case {"policies": dict(policies)} if name == "multiagent":
            for policy, spec in policies.items():
                if isinstance(spec, list) and len(spec) == 4 and isinstance(spec[3], dict):
                    source = f"{override.source}, policy {policy}"
                    own = {
                        k.replace("-", "_"): Override(str(x), source) for k, x in spec[3].items()
                    }
                    spec[3] = _interpret(own, _defaults(agent), agent)
    return value


def _value(name: str, override: Override, kind: type) -> Any:
    text = override.text.strip()

    def refusal(wanted: str) -> ValueError:
        return ValueError(f"{override.source}: {name} must be {wanted}, not {override.text!r}.")

    if not text:
        raise ValueError(f"{override.source}: {name} needs a value.")
    if kind is str:
        return text.lower() if name == "agent" else text
    if kind is list:
        items = text.strip("[]()").replace(",", " ").split()
        return [_value(name, override._replace(text=item), int) for item in items]
    if kind is bool:
        if text.lower() not in _BOOLEANS:
            raise refusal("true or false")
        return _BOOLEANS[text.lower()]
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise refusal("a whole number, such as 2000 or 2e3" if kind is int else "a number")
    wanted, holds = _RANGES.get(name, hyperparameters.POSITIVE)
    if not holds(number):
        raise refusal(wanted)
    return kind(number)
