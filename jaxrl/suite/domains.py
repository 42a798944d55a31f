"""Every domain's tasks, by name."""

from __future__ import annotations

from jaxrl._core import messages
from jaxrl.suite import (
    acrobot,
    ball_in_cup,
    cartpole,
    cheetah,
    dog,
    finger,
    fish,
    hopper,
    humanoid,
    humanoid_cmu,
    lqr,
    manipulator,
    pendulum,
    point_mass,
    quadruped,
    reacher,
    stacker,
    swimmer,
    walker,
)
from jaxrl.suite.base import Entry

DOMAINS: dict[str, dict[str, Entry]] = {
    "acrobot": acrobot.TASKS,
    "ball_in_cup": ball_in_cup.TASKS,
    "cartpole": cartpole.TASKS,
    "cheetah": cheetah.TASKS,
    "dog": dog.TASKS,
    "finger": finger.TASKS,
    "fish": fish.TASKS,
    "hopper": hopper.TASKS,
    "humanoid": humanoid.TASKS,
    "humanoid_CMU": humanoid_cmu.TASKS,
    "lqr": lqr.TASKS,
    "manipulator": manipulator.TASKS,
    "pendulum": pendulum.TASKS,
    "point_mass": point_mass.TASKS,
    "quadruped": quadruped.TASKS,
    "reacher": reacher.TASKS,
    "stacker": stacker.TASKS,
    "swimmer": swimmer.TASKS,
    "walker": walker.TASKS,
}


def find(domain_name: str, task_name: str) -> Entry:
    if domain_name not in DOMAINS:
        raise ValueError(messages.unknown("domain", domain_name, DOMAINS))
    if task_name not in DOMAINS[domain_name]:
        raise ValueError(messages.unknown(f"{domain_name} task", task_name, DOMAINS[domain_name]))
    return DOMAINS[domain_name][task_name]
