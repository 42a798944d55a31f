"""The functions in a configuration: named in a file, or written for RLlib's longer signatures."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

Function = Callable[..., Any]


def build(key: str, value: object) -> Function:
    """`value` if it is callable, or what `{"type": "package.Name", **arguments}` stands for.

    A class or a factory is called with the arguments. Any other function is given them.
    """
    if callable(value):
        return value
    if not isinstance(value, Mapping) or "type" not in value:
        raise ValueError(f'{key} must be a function or {{"type": "package.Name"}}, not {value!r}.')
    arguments = dict(value)
    name = target = arguments.pop("type")
    try:
        target = pkgutil.resolve_name(name) if isinstance(name, str) else target
    except Exception as error:  # importing runs the module
        raise ValueError(
            f"{key} names {name!r}, which cannot be imported: {error}. Give it as package.Name, "
            "from a package that is installed or on PYTHONPATH."
        ) from error
    is_function = callable(target) and not inspect.isclass(target)
    if is_function and any(x.name not in arguments for x in _required(target)):
        return functools.partial(target, **arguments) if arguments else target
    try:
        built = target(**arguments)
    except TypeError as error:
        raise ValueError(f"{key} names {name!r}, which cannot be built: {error}.") from error
    if not callable(built):
        raise ValueError(f"{key} names {name!r}, which gives {built!r}, and not a function.")
    return built


def call(function: Function, first: object, **offered: Any) -> Any:
    """Passes what it asks for of `offered`, and None for RLlib's episode, worker and so on."""
    others = _parameters(function)[1:]
    spare = [x for x in _required(function) if x in others]
    positional = [None for x in spare if x.kind is x.POSITIONAL_ONLY]
    named = {x.name: None for x in spare if x.kind is not x.POSITIONAL_ONLY}
    named |= {x.name: offered[x.name] for x in others if x.name in offered}
    return function(first, *positional, **named)


def of_one_argument(function: Function) -> Function:
    return _Completed(function) if len(_required(function)) > 1 else function


@dataclasses.dataclass(frozen=True)
class _Completed:
    function: Function

    def __call__(self, first: object, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return self.function(first, *args, **kwargs)
        return call(self.function, first)


def _required(function: Function) -> list[inspect.Parameter]:
    single = (x for x in _parameters(function) if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD))
    return [x for x in single if x.default is x.empty]


def _parameters(function: Function) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a builtin, such as `str`
        return []
