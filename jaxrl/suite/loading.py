"""Builds a task's environment."""

from typing import Any

from jaxrl.control import Environment
from jaxrl.physics import MujocoPhysics
from jaxrl.physics.selection import Verdict
from jaxrl.suite import domains

ALL_TASKS: tuple[tuple[str, str], ...] = tuple(
    (domain, task) for domain, tasks in domains.DOMAINS.items() for task in tasks
)


def load(
    domain_name: str, task_name: str, engine: str = "auto", *, seed: int = 0, **options: Any
) -> Environment:
    """Builds the environment for a task of the Control Suite.

    Args:
      domain_name: such as "cartpole". `ALL_TASKS` lists every `(domain_name, task_name)`.
      task_name: such as "swingup".
      engine: "auto", "fused", "native", "mjx" or "warp".
      seed: draws lqr's model, as `random` does in dm_control. No other model is random.
      **options: arguments of `Environment`, such as `time_limit` in seconds.
    """
    entry = domains.find(domain_name, task_name)
    model, verdict = entry.build_model(seed), Verdict(entry.unfaithful)
    physics = MujocoPhysics.from_model(model, engine, verdict=verdict)
    env = Environment(physics, entry.task, entry.time_limit, entry.control_timestep)
    return env.replace(**options)
