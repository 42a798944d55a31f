"""All that decides a run's result: a preset, and then the user's overrides."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxrl import messages
from jaxrl.agents import PPO, SAC
from jaxrl.cli.train import presets
from jaxrl.cli.train.overrides import Override, Overrides

Settings = dict[str, Any]

_AGENTS: dict[str, Any] = {"ppo": PPO, "sac": SAC}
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
_FLAGS = "config", "json", "out", "resume"  # the command's own, which may be mistyped too
_EVALUATIONS = 10  # unless `eval_every` is given

_SHARE = "between 0 and 1", lambda x: 0 <= x <= 1
_NOT_NEGATIVE = "0 or more", lambda x: x >= 0
_POSITIVE = "above 0", lambda x: x > 0
_RANGES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(["gamma", "gae_lambda", "target_rate"], _SHARE),
    **dict.fromkeys(["entropy_cost", "warmup_steps"], _NOT_NEGATIVE),
    "seed": ("between 0 and 2147483647", lambda x: 0 <= x < 2**31),
    "eval_episodes": ("2 or more", lambda x: x >= 2),
    "target_entropy": ("finite", math.isfinite),
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def resolve(given: Overrides) -> Settings:
    """Those of a new run."""
    if "task" not in given:
        raise ValueError("Name a task from `jaxrl list`.")
    task = given["task"].text
    agent = given["agent"].text.lower() if "agent" in given else presets.agent_for(task)
    if agent not in _AGENTS:
        raise ValueError(messages.unknown("agent", agent, _AGENTS))
    settings: Settings = _RUN | _defaults(agent) | presets.of(agent, task) | {"agent": agent}
    settings |= _interpret(given, settings)
    settings["eval_every"] = settings["eval_every"] or math.ceil(settings["steps"] / _EVALUATIONS)
    make_agent(settings)._check()
    return settings


def resume(saved: Settings, given: Overrides) -> Settings:
    """Those of a run that goes on. Only its length may change."""
    values = _interpret(given, saved)
    for name, value in values.items():
        if value != saved[name] and name != "steps" and (name, value) != ("engine", "auto"):
            raise ValueError(
                f"{given[name].source}: The run has {name} {saved[name]}, and cannot be resumed "
                f"with {value}."
            )
    return saved | {"steps": values.get("steps", saved["steps"])}


def make_agent(settings: Settings) -> Any:
    defaults = _defaults(settings["agent"])
    values = defaults | {name: x for name, x in settings.items() if name in defaults}
    return _AGENTS[settings["agent"]](**values | {"hidden_sizes": tuple(values["hidden_sizes"])})


def flags() -> str:
    """For the command's help."""

    def listed(names: Iterable[str]) -> str:
        return ", ".join(f"--{name.replace('_', '-')}" for name in names if name != "task")

    of_agents = (f"Of {name}: {listed(_defaults(name))}." for name in _AGENTS)
    return "\n\n".join([f"Settings: {listed(_RUN)}.", *of_agents])


def _defaults(agent: str) -> Settings:
    fields = dataclasses.fields(_AGENTS[agent])
    values: Settings = {x.name: x.default for x in fields if x.name not in ("_class", "mesh")}
    return values | {"hidden_sizes": list(values["hidden_sizes"])}


def _interpret(given: Overrides, settings: Mapping[str, Any]) -> Settings:
    values = {}
    for name, override in given.items():
        if name not in settings:
            cause = messages.unknown("setting", name, [*settings, *_FLAGS * override.is_flag])
            for owner in (agent for agent in _AGENTS if name in _defaults(agent)):
                cause = f"{name} is a setting of {owner}, and the agent is {settings['agent']}."
            raise ValueError(f"{override.source}: {cause}")
        values[name] = _value(name, override, type(settings[name]))
    return values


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
    wanted, holds = _RANGES.get(name, _POSITIVE)
    if not holds(number):
        raise refusal(wanted)
    return kind(number)
