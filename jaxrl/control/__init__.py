"""dm_control's `Environment`, `Physics` and `Task`, as pytrees with pure methods."""

from jaxrl.control.base import Physics, PhysicsError, Task
from jaxrl.control.environment import Environment, EnvState, compute_n_steps
from jaxrl.control.observation import flatten_observation

__all__ = [
    "EnvState",
    "Environment",
    "Physics",
    "PhysicsError",
    "Task",
    "compute_n_steps",
    "flatten_observation",
]
