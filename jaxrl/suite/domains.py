"""Every domain's tasks, by name."""

import importlib

from jaxrl._core import messages
from jaxrl.suite.base import Entry

_NAMES = (
    "acrobot ball_in_cup cartpole cheetah dog finger fish hopper humanoid humanoid_CMU lqr "
    "manipulator pendulum point_mass quadruped reacher stacker swimmer walker"
)
DOMAINS: dict[str, dict[str, Entry]] = {
    name: importlib.import_module(f"jaxrl.suite.{name.lower()}").TASKS for name in _NAMES.split()
}


def find(domain_name: str, task_name: str) -> Entry:
    if domain_name not in DOMAINS:
        raise ValueError(messages.unknown("domain", domain_name, DOMAINS))
    if task_name not in DOMAINS[domain_name]:
        raise ValueError(messages.unknown(f"{domain_name} task", task_name, DOMAINS[domain_name]))
    return DOMAINS[domain_name][task_name]
