"""Reads the action space in a DeepRacer `model_metadata.json`."""

import contextlib
import json
import math
import reprlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl._core import messages
from jaxrl._core.types import Json, StrPath

COORDINATES = ("steering_angle", "speed")
"""The order of an action, whatever that of the file."""


class Metadata(NamedTuple):
    rows: np.ndarray  # [n, 2]: every discrete action, or else low and high
    is_discrete: bool
    is_scaled: bool


def read(path: StrPath) -> Metadata:
    try:
        return _parse(json.loads(Path(path).expanduser().read_bytes()))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _parse(file: Json) -> Metadata:
    space = _get(file, "action_space", "The file")
    kind = _choice(file, "action_space_type", "discrete", "continuous")
    algorithm = _choice(file, "training_algorithm", "clipped_ppo", "sac")
    if kind == "continuous":
        rows = np.transpose([_bounds(space, name) for name in COORDINATES])
        return Metadata(rows, is_discrete=False, is_scaled=algorithm == "clipped_ppo")
    if algorithm == "sac":
        raise ValueError("The training_algorithm 'sac' needs the action_space_type 'continuous'.")
    if not isinstance(space, list) or not space:
        raise ValueError(
            f"A discrete action_space is a list of actions, not {reprlib.repr(space)}. Bounds "
            "need the action_space_type 'continuous'."
        )
    actions = [
        [_number(action, name, f"action_space[{position}]") for name in COORDINATES]
        for position, action in enumerate(space)
    ]
    return Metadata(np.array(actions), is_discrete=True, is_scaled=True)


def _bounds(space: Json, name: str) -> tuple[float, float]:
    part, where = _get(space, name, "A continuous action_space"), f"action_space.{name}"
    low, high = _number(part, "low", where), _number(part, "high", where)
    if low >= high:
        raise ValueError(f"{where} has the low {low:g}, which is not below its high {high:g}.")
    return low, high


def _choice(file: dict[str, Json], key: str, default: str, other: str) -> str:
    if (value := file.get(key, default)) not in (default, other):
        raise ValueError(messages.unknown(key, value, (default, other)))
    return value


def _number(record: Json, key: str, where: str) -> float:
    value = _get(record, key, where)
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    raise ValueError(f"{where}.{key} is {reprlib.repr(value)}, not a finite number.")


def _get(record: Json, key: str, where: str) -> Json:
    if not isinstance(record, dict) or key not in record:
        raise ValueError(f"{where} must be an object with {key!r}, and is {reprlib.repr(record)}.")
    return record[key]
