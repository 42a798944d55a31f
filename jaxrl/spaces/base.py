"""What the spaces share: they are pytrees that are checked only when they are first built."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey

from jaxrl._core.trees import is_traced
from jaxrl._core.types import Array, Flattened, PyTree, Static

Descriptions = Sequence[str] | Mapping[Any, str] | None
NO_DESCRIPTIONS = dict, ()


class Space:
    """A subclass names its attributes: the pytree's leaves, and its static data."""

    leaf_names: ClassVar[tuple[str, ...]]
    static_names: ClassVar[tuple[str, ...]]

    def __init__(self, descriptions: Descriptions) -> None:
        if isinstance(descriptions, str):
            raise TypeError(f"descriptions must be a list or a dict, not {descriptions!r}.")
        self._descriptions: tuple[type, tuple[object, ...]] = NO_DESCRIPTIONS  # static data hashes
        if isinstance(descriptions, Mapping):
            self._descriptions = dict, tuple(descriptions.items())
        elif descriptions is not None:
            self._descriptions = list, tuple(descriptions)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys_class(cls)

    @property
    def descriptions(self) -> list[str] | dict[Any, str]:
        """What each coordinate means, as it was given."""
        kind, items = self._descriptions
        return kind(items)

    def tree_flatten_with_keys(self) -> Flattened:
        children = [(GetAttrKey(name), getattr(self, name)) for name in self.leaf_names]
        return children, (tuple(getattr(self, x) for x in self.static_names), self._descriptions)

    @classmethod
    def tree_unflatten(cls, static: Static, children: Sequence[PyTree]) -> Self:
        space = object.__new__(cls)
        values, space._descriptions = static
        vars(space).update(
            zip(cls.static_names + cls.leaf_names, (*values, *children), strict=True)
        )
        return space


def floats(name: str, value: Array) -> Array:
    """An array that stays concrete under `jit`, so that it can be checked, unless it is traced."""
    try:
        return jnp.asarray(value, float) if is_traced(value) else np.asarray(value, float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or an array of them, not {value!r}.") from None
