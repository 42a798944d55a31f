"""What the spaces share: they are pytrees that are checked only when they are first built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey

Descriptions = Sequence[str] | Mapping[Any, str] | None


class Space:
    _leaves: ClassVar[tuple[str, ...]]
    _statics: ClassVar[tuple[str, ...]]
    _descriptions: tuple[type, tuple[Any, ...]]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys_class(cls)

    @property
    def descriptions(self) -> list[str] | dict[Any, str]:
        kind, items = self._descriptions
        return kind(items)

    def _describe(self, descriptions: Descriptions) -> None:
        """Keeps them in a form that hashes, as all static data must."""
        if isinstance(descriptions, str):
            raise TypeError(f"descriptions must be a list or a dict, not {descriptions!r}.")
        if descriptions is None or isinstance(descriptions, Mapping):
            self._descriptions = dict, tuple((descriptions or {}).items())
        else:
            self._descriptions = list, tuple(descriptions)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children = [(GetAttrKey(name), getattr(self, name)) for name in self._leaves]
        return children, tuple(getattr(self, name) for name in self._statics)

    @classmethod
    def tree_unflatten(cls, statics: Sequence[Any], children: Sequence[Any]) -> Self:
        space = object.__new__(cls)
        vars(space).update(zip(cls._statics + cls._leaves, (*statics, *children), strict=True))
        return space


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def floats(name: str, value: Any) -> Any:
    """An array that stays concrete under `jit`, so that it can be checked, unless it is traced."""
    try:
        return jnp.asarray(value, float) if is_traced(value) else np.asarray(value, float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or an array of them, not {value!r}.") from None
