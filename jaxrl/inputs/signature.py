"""What a policy observes: arrays with names, shapes and types."""

import dataclasses
import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxrl._core.types import Array, Observation, PyTree, Spec
from jaxrl.policies.layout import Layout, named_leaves
from jaxrl.tables.headers import cell_names


class Part(NamedTuple):
    """One array. If that is the whole observation, its name is empty. None is not known."""

    name: str
    shape: tuple[int, ...] | None = None
    dtype: DTypeLike | None = None
    limits: tuple[int, int] | None = None  # of a discrete one, which may be used as an index


@dataclasses.dataclass(frozen=True)
class Signature:
    """`parts` are in the order of a flat observation, and the leaves of `tree` are their names."""

    parts: tuple[Part, ...]
    tree: PyTree

    @classmethod
    def of_layout(cls, layout: Layout, exact: Iterable[tuple[str, str]] = ()) -> Self:
        """Of floats, but for the arrays whose types `exact` gives."""
        types = dict(exact)
        parts = tuple(Part(name, shape, types.get(name, float)) for name, shape in layout)
        return cls(parts, {name: name for name, _ in layout})

    @classmethod
    def of_spec(cls, spec: Spec) -> Self:
        named = named_leaves(spec)
        parts = tuple(Part(k, x.shape, x.dtype, _limits(x)) for k, x in named.items())
        return cls(parts, jax.tree.unflatten(jax.tree.structure(spec), (x.name for x in parts)))

    @classmethod
    def of_names(cls, tree: PyTree) -> Self:
        return cls(tuple(map(Part, jax.tree.leaves(tree))), tree)

    @property
    def is_named(self) -> bool:
        return any(part.name for part in self.parts)

    @property
    def size(self) -> int | None:
        sizes = [math.prod(part.shape) for part in self.parts if part.shape is not None]
        return sum(sizes) if len(sizes) == len(self.parts) else None

    def features(self) -> list[str]:
        """A column's name for each number, in order."""
        return [x for part in self.parts for x in cell_names(part.name or "obs", part.shape or ())]

    def assemble(self, arrays: Iterable[Array]) -> Observation:
        """The observation, from an array for each part."""
        by_name = dict(zip((part.name for part in self.parts), arrays, strict=True))
        return jax.tree.map(by_name.get, self.tree)

    def zeros(self, rows: int) -> list[np.ndarray]:
        native = jax.dtypes.canonicalize_dtype
        return [np.zeros((rows, *(x.shape or ())), native(x.dtype)) for x in self.parts]

    def __str__(self) -> str:
        shapes = ("" if x.shape in (None, ()) else list(x.shape or ()) for x in self.parts)
        names = (part.name or "an array" for part in self.parts)
        return ", ".join(f"{name} {x}".strip() for name, x in zip(names, shapes, strict=True))


def _limits(spec: Spec) -> tuple[int, int] | None:
    is_discrete = hasattr(spec, "minimum") and np.issubdtype(spec.dtype, np.integer)
    return (int(np.min(spec.minimum)), int(np.max(spec.maximum))) if is_discrete else None
