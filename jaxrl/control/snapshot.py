"""Lets `jit` see that an object which is no pytree has changed since it was traced."""

from __future__ import annotations

import dataclasses
import hashlib
import types
from collections.abc import Hashable, Mapping

import jax
import numpy as np

from jaxrl._core.types import EnvLike

_DEPTH = 6  # of objects within objects
_OPAQUE = type, types.ModuleType, types.FunctionType, types.MethodType


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Static data that equals another only if its `subject` is the same, and was in one state."""

    subject: EnvLike
    state: Hashable

    @classmethod
    def of(cls, subject: EnvLike) -> Snapshot:
        return cls(subject, _freeze(subject, _DEPTH, {}))


def _freeze(value: object, depth: int, seen: dict[int, object]) -> Hashable:
    """What can change in `value`, by value: its numbers, arrays, containers and attributes."""
    if isinstance(value, str | bytes | int | float | complex | np.generic | None):
        return repr(value)  # so that NaN equals itself, and 1 is not 1.0
    if isinstance(value, jax.Array):
        return _Same(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, hashlib.sha256(value.tobytes()).digest()
    if not depth or id(value) in seen or isinstance(value, _OPAQUE):
        return _Same(value) if isinstance(value, types.FunctionType) else None
    seen[id(value)] = value
    if isinstance(value, Mapping):
        parts = dict(value)
    elif isinstance(value, tuple | list | set | frozenset):
        parts = dict(enumerate(value))
    else:
        parts = _attributes(value)
    return type(value).__qualname__, tuple(
        (key, _freeze(x, depth - 1, seen)) for key, x in parts.items()
    )


def _attributes(value: object) -> dict[str, object]:
    """Its own, in a dict or in slots, and the plain values of its class."""
    found = {}
    for name, x in (item for base in type(value).__mro__[::-1] for item in vars(base).items()):
        is_slot = isinstance(x, types.MemberDescriptorType)
        if not name.startswith("__") and (is_slot or not hasattr(x, "__get__")):
            found[name] = getattr(value, name, None)
    return found | dict(getattr(value, "__dict__", {}))


class _Same:
    """Compares by identity, and keeps its object alive so that no other takes its id."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value
