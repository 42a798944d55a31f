"""Tasks of dm_control's Control Suite, with its models, start states, observations and rewards."""

from __future__ import annotations

from typing import Any

from jaxrl.control import Environment
from jaxrl.physics import MujocoPhysics
from jaxrl.physics.selection import Verdict
from jaxrl.suite import domains
from jaxrl.suite.rewards import tolerance

__all__ = ["ALL_TASKS", "load", "tolerance"]

ALL_TASKS: tuple[tuple[str, str], ...] = tuple(
    (domain, task) for domain, tasks in domains.DOMAINS.items() for task in tasks
)


def load(
    domain_name: str, task_name: str, engine: str = "auto", *, seed: int = 0, **options: Any
) -> Environment:
    """One of `ALL_TASKS`. `options` are arguments of `Environment`, such as `time_limit`.

    `seed` draws lqr's model, as `random` does in dm_control. No other model is random.
    """
    entry = domains.find(domain_name, task_name)
    physics = MujocoPhysics._build(entry.build_model(seed), engine, Verdict(entry.unfaithful))
    env = Environment(physics, entry.task, entry.time_limit, entry.control_timestep)
    return env.replace(**options)
