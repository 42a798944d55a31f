"""Tasks of dm_control's Control Suite, with its models, start states, observations and rewards."""

from __future__ import annotations

from typing import Any

from jaxrl import messages
from jaxrl.control import Environment
from jaxrl.physics import MujocoPhysics
from jaxrl.suite import cartpole, cheetah, humanoid, pendulum, walker
from jaxrl.suite.rewards import tolerance

__all__ = ["ALL_TASKS", "load", "tolerance"]

_DOMAINS = {
    "cartpole": cartpole.TASKS,
    "cheetah": cheetah.TASKS,
    "humanoid": humanoid.TASKS,
    "pendulum": pendulum.TASKS,
    "walker": walker.TASKS,
}

ALL_TASKS: tuple[tuple[str, str], ...] = tuple(
    (domain, task) for domain, tasks in _DOMAINS.items() for task in tasks
)


def load(domain_name: str, task_name: str, engine: str = "auto", **options: Any) -> Environment:
    """One of `ALL_TASKS`. `options` are arguments of `Environment`, such as `time_limit`."""
    if domain_name not in _DOMAINS:
        raise ValueError(messages.unknown("domain", domain_name, _DOMAINS))
    if task_name not in _DOMAINS[domain_name]:
        raise ValueError(messages.unknown(f"{domain_name} task", task_name, _DOMAINS[domain_name]))
    entry = _DOMAINS[domain_name][task_name]
    physics = MujocoPhysics.from_model(entry.model(), engine)
    env = Environment(physics, entry.task, entry.time_limit, entry.control_timestep)
    return env.replace(**options)
