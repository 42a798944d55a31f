"""Reads settings from flags and from YAML. Both give text, which each setting's type interprets."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml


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
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(node, yaml.ScalarNode) for node in (key, *items)):
            raise ValueError(f"{source}: Settings are not nested. Give each a line of its own.")
        text = ",".join(item.value for item in items) if items else "[]"
        _add(found, key.value, Override(text, source))
    return found


def _add(found: Overrides, key: str, override: Override) -> None:
    if (name := key.replace("-", "_")) in found:
        raise ValueError(f"{override.source}: {name} was already given, by {found[name].source}.")
    found[name] = override
