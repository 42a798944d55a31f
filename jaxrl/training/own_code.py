"""The settings that stand for code of the user's own: a task, an actor and a critic.

Code is imported only when the user names it, and never because a checkpoint does.
"""

from __future__ import annotations

from typing import Any

from jaxrl import networks
from jaxrl._core import importing
from jaxrl.policies import network
from jaxrl.training import tasks
from jaxrl.training.overrides import Overrides
from jaxrl.training.settings import Settings

_ROLES = "actor", "critic"
_BUILT_IN = {"cnn": networks.CNN(), "gru": networks.GRU()}


def gather(given: Overrides) -> tuple[Overrides, dict[str, Any]]:
    """The overrides, with a word in place of each module, and the objects that they stand for."""
    given, found = dict(given), dict[str, Any]()
    if "task" in given and importing.is_name(task := str(given["task"].value).strip()):
        found["task"] = tasks.build(task)
    for role in (x for x in _ROLES if x in given):
        module = given[role].value
        if not isinstance(module, str):
            given[role] = given[role]._replace(value=f"{type(module).__name__}(...)")
        elif (text := module.strip()).lower() in _BUILT_IN:
            module = _BUILT_IN[text.lower()]
        elif importing.is_name(text):
            module = importing.build(text)
        else:
            raise ValueError(
                f"{given[role].source}: {role} is cnn, gru or file.py:name, not {text!r}."
            )
        network.check_module(role, module)
        found[role] = module
    return given, found


def modules(settings: Settings, found: dict[str, Any]) -> dict[str, Any]:
    """The run's actor and critic, if it names any. Raises for any code that was not `found`."""
    known = {x: _BUILT_IN.get(settings[x].lower()) for x in _ROLES if x in settings}
    if importing.is_name(settings["task"] or ""):
        known["task"] = None
    known |= found
    for name in (k for k, x in known.items() if x is None):
        raise ValueError(
            f"The run's {name} is {settings[name]}, and code is never imported on a checkpoint's "
            f"word. Give the {name} again."
        )
    return {role: x for role, x in known.items() if role in _ROLES}
