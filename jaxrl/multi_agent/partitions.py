"""Which agent drives which actuator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from jaxrl._core import messages
from jaxrl.multi_agent import anatomy

_CHEETAH = ["bthigh", "bshin", "bfoot", "fthigh", "fshin", "ffoot"]
_SIDES = ["right", "left"]
_LEGS = ["front_left", "front_right", "back_right", "back_left"]
_PRESETS = [  # MaMuJoCo's names and orders, on dm_control's cheetah, walker, hopper and quadruped
    ("2x3", [_CHEETAH[:3], _CHEETAH[3:]]),
    ("6x1", [[joint] for joint in _CHEETAH]),
    ("2x3", [[f"{side}_{joint}" for joint in ("ankle", "knee", "hip")] for side in _SIDES]),
    ("4x1", [["waist"], ["hip"], ["knee"], ["ankle"]]),
    ("4x3", [[f"{motion}_{leg}" for motion in ("yaw", "lift", "extend")] for leg in _LEGS]),
]


def resolve(model: mujoco.MjModel, agents: object) -> dict[str, tuple[int, ...]]:
    """The numbers of each agent's actuators. Every actuator has exactly one agent."""
    labels = [model.actuator(i).name or i for i in range(model.nu)]
    owners: dict[int, str] = {}
    groups = _named(_preset(agents, labels) if isinstance(agents, str) else agents)
    for agent, group in groups.items():
        for actuator in (x for name in group for x in _actuators(model, name)):
            if actuator in owners:
                raise ValueError(
                    f"The split overlaps: actuator {labels[actuator]!r} is given to "
                    f"{owners[actuator]!r}, and again to {agent!r}."
                )
            owners[actuator] = agent
    if missing := [label for i, label in enumerate(labels) if i not in owners]:
        raise ValueError(f"The split is incomplete: no agent drives the actuators {missing}.")
    return {agent: tuple(i for i, owner in owners.items() if owner == agent) for agent in groups}


def _preset(name: str, labels: list[Any]) -> list[list[str]]:
    fitting = {x: groups for x, groups in _PRESETS if set(labels) == set().union(*groups)}
    if name not in fitting:
        raise ValueError(
            f"This model has no split {name!r}. Its presets are: {', '.join(fitting) or 'none'}. "
            f"For another, give each agent a list of the actuators {labels}."
        )
    return fitting[name]


def _named(agents: object) -> Mapping[str, Any]:
    if isinstance(agents, list | tuple):
        agents = {f"agent_{number}": group for number, group in enumerate(agents)}
    if not isinstance(agents, Mapping):
        raise ValueError(f"A split is a preset's name, or each agent's actuators, not {agents!r}.")
    for agent, group in agents.items():
        if not isinstance(agent, str):
            raise ValueError(f"An agent's name must be a string, not {agent!r}.")
        if not isinstance(group, list | tuple | range | np.ndarray) or not len(group):
            raise ValueError(f"Agent {agent!r} needs a list of actuators, not {group!r}.")
    return agents


def _actuators(model: mujoco.MjModel, name: object) -> list[int]:
    """The one of that number or name, or else those that act on the joint of that name."""
    if isinstance(name, int | np.integer) and not isinstance(name, bool) and 0 <= name < model.nu:
        return [int(name)]
    by_name: dict[str, list[int]] = {}
    for i in range(model.nu):
        if model.actuator_trntype[i] in anatomy.ON_A_JOINT:
            by_name.setdefault(model.joint(model.actuator_trnid[i, 0]).name, []).append(i)
    by_name |= {model.actuator(i).name: [i] for i in range(model.nu)}
    if not isinstance(name, str) or not name or name not in by_name:
        raise ValueError(messages.unknown("actuator or actuated joint", name, by_name))
    return by_name[name]
