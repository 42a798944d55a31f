"""Reads settings from flags and from YAML. Both give text, which each setting's type interprets."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from jaxrl.multi_agent import config

NESTED = ("split", "multiagent")
"""The settings whose text is YAML."""


class Override(NamedTuple):
    text: str
    source: str  # where it was given, for messages

    @property
    def is_flag(self) -> bool:
        return self.source.startswith("-")


Overrides = dict[str, Override]


def of_flags(arguments: Sequence[str]) -> Overrides:
    """`--name value` or `--name=value`. A word by itself is the task."""
    found: Overrides = {}
    words = list(arguments)
    while words:
        word = words.pop(0)
        flag, equals, text = word.partition("=") if word.startswith("-") else ("task", "=", word)
        if not equals and words and not words[0].startswith("--"):
            text = words.pop(0)
        _add(found, flag.lstrip("-"), Override(text, word if flag == "task" else flag))
    return found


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
        if key.value in NESTED:
            _add(found, key.value, Override(yaml.serialize(value), source))
            continue
        if key.value in config.KEYS:
            raise ValueError(f"{source}: {key.value} belongs under `multiagent:`, indented.")
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(node, yaml.ScalarNode) for node in (key, *items)):
            raise ValueError(
                f"{source}: Settings are not nested, but for {' and '.join(NESTED)}. Give each a "
                "line of its own."
            )
        text = ",".join(item.value for item in items) if items else "[]"
        _add(found, key.value, Override(text, source))
    return found


def structure(name: str, override: Override) -> Any:
    """A nested setting's value, in the types that a checkpoint's JSON can hold."""
    try:
        value = yaml.load(override.text, _StrictLoader)
        return json.loads(json.dumps(value, default=sorted))  # a set becomes a list
    except (yaml.YAMLError, TypeError, ValueError) as error:
        cause = getattr(error, "problem", error)
        raise ValueError(f"{override.source}: {name} cannot be read: {cause}.") from None


class _StrictLoader(yaml.SafeLoader):  # type: ignore[misc]
    """Takes every key for text, as JSON does, and refuses a repeated one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        for key in (key for key in keys if key.value != "<<"):
            if sum(other.value == key.value for other in keys) > 1:
                raise ValueError(f"{key.value} is given twice")
            key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


def _add(found: Overrides, key: str, override: Override) -> None:
    if (name := key.replace("-", "_")) in found:
        raise ValueError(f"{override.source}: {name} was already given, by {found[name].source}.")
    found[name] = override
