"""Settings as users give them: as Python values, or as text in flags and YAML."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from jaxrl._core.types import Json
from jaxrl.agents.hyperparameters import Range
from jaxrl.multi_agent import config

NESTED = ("split", "multiagent")
"""The settings whose text is YAML."""


class Override(NamedTuple):
    value: object
    source: str  # where it was given, for messages


Overrides = dict[str, Override]


def of_file(path: Path) -> Overrides:
    """Nodes, and not values: YAML would take 3e-4 for text, and let a repeated key win."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if root is None or root.value == "":
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"{path} must hold lines such as `learning_rate: 3e-4`.")
    found: Overrides = {}
    for key, value in root.value:
        source = f"{path}, line {key.start_mark.line + 1}"
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if key.value in config.KEYS:
            raise ValueError(f"{source}: {key.value} belongs under `multiagent:`, indented.")
        if key.value in NESTED:
            text = yaml.serialize(value)
        elif all(isinstance(node, yaml.ScalarNode) for node in (key, *items)):
            text = ",".join(item.value for item in items) if items else "[]"
        else:
            raise ValueError(
                f"{source}: Settings are not nested, but for {' and '.join(NESTED)}. Give each a "
                "line of its own."
            )
        if (name := key.value.replace("-", "_")) in found:
            raise ValueError(f"{source}: {name} was already given, by {found[name].source}.")
        found[name] = Override(text, source)
    return found


def convert(name: str, override: Override, kind: type, allowed: Range | None = None) -> Json:
    """The value as a `str`, `bool`, `int`, `float` or `list` of integers."""

    def refusal(wanted: str) -> ValueError:
        return ValueError(f"{override.source}: {name} must be {wanted}, not {override.value!r}.")

    if not (text := str(override.value).strip()):
        raise ValueError(f"{override.source}: {name} needs a value.")
    if kind is str:
        return text
    if kind is list:
        items = text.strip("[]()").replace(",", " ").split()
        return [convert(name, override._replace(value=item), int) for item in items]
    if kind is bool:
        if text.lower() not in yaml.SafeLoader.bool_values:
            raise refusal("true or false")
        return yaml.SafeLoader.bool_values[text.lower()]
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number) or (kind is int and not number.is_integer()):
        raise refusal("a whole number, such as 2000 or 2e3" if kind is int else "a number")
    if allowed and not allowed.holds(np.asarray(number)):
        raise refusal(allowed.wanted)
    return kind(number)


def words(name: str, override: Override) -> list[str]:
    """From a list, or from text with commas between them."""
    value = override.value
    items = value if isinstance(value, list | tuple) else str(value).strip(" []()").split(",")
    if not (found := [word for x in items if (word := str(x).strip(" '\""))]):
        raise ValueError(f"{override.source}: {name} needs a value.")
    return found


def structure(name: str, override: Override) -> Json:
    """A nested setting's value, in the types that a checkpoint's JSON can hold."""
    value = override.value
    try:
        value = yaml.load(value, _StrictLoader) if isinstance(value, str) else value
        value = json.loads(json.dumps(value, default=_as_list))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        cause = getattr(error, "problem", error)
        raise ValueError(f"{override.source}: {name} cannot be read: {cause}.") from None
    if value is None:
        raise ValueError(f"{override.source}: {name} needs a value.")
    return value


def _as_list(value: object) -> list[object]:
    if isinstance(value, set):
        return sorted(value)
    raise TypeError(f"{value!r} is no plain data. Pass a learner such as MAPPO(config) as `agent`")


class _StrictLoader(yaml.SafeLoader):  # type: ignore[misc]
    """Takes every key for text, as JSON does, and refuses a repeated one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Json:
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        for key in (key for key in keys if key.value != "<<"):
            if sum(other.value == key.value for other in keys) > 1:
                raise ValueError(f"{key.value} is given twice")
            key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)
