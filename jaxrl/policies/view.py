"""What a network sees of an observation."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

from jaxrl import networks
from jaxrl._core import messages
from jaxrl._core.types import Observation, PyTree, Spec
from jaxrl.policies.layout import Layout, flatten, named_leaves
from jaxrl.policies.normalizer import Normalizer

_EMPTY = jax.tree.structure(None)


@dataclasses.dataclass(frozen=True)
class View:
    """The arrays that a network takes, and the form that it takes them in.

    Attributes:
      layout: their names and shapes.
      is_partial: whether an observation may hold others too.
      structure: that of the network's input. If it is empty, they come as one vector.
      exact: the name and type of each array of integers or flags within `structure`. Those are
        not normalised, as they may be indices.
    """

    layout: Layout
    is_partial: bool = False
    structure: PyTreeDef = _EMPTY
    exact: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, spec: Spec, as_vector: bool, keys: Sequence[str] | None = None) -> Self:
        """Of observations with the shapes and types of `spec`, or only of their `keys`."""
        spec = spec if keys is None else _select(spec, keys)
        parts, is_partial = named_leaves(spec), keys is not None
        layout = tuple((name, x.shape) for name, x in parts.items())
        if as_vector:
            return cls(layout, is_partial)
        types = {name: jax.dtypes.canonicalize_dtype(x.dtype) for name, x in parts.items()}
        exact = tuple((name, x.name) for name, x in types.items() if x.kind in "biu")
        return cls(layout, is_partial, jax.tree.structure(spec), exact)

    @property
    def is_vector(self) -> bool:
        return self.structure == _EMPTY

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.layout)

    def arrays(self, observation: Observation) -> dict[str, PyTree]:
        """By name, without those that it passes over."""
        parts, wanted = named_leaves(observation), dict(self.layout)
        return {k: x for k, x in parts.items() if k in wanted or not self.is_partial}

    def vector(self, observation: Observation) -> jax.Array:
        """[size]: the numbers that it sees of one observation, as a `Normalizer` takes them."""
        return flatten(self.layout, self.arrays(observation))

    def inputs(self, normalizer: Normalizer, observation: Observation) -> PyTree:
        """What the network is given for one observation."""
        vector = normalizer.standardize(self.vector(observation))
        if self.is_vector:
            return vector
        ends = np.cumsum([math.prod(shape) for _, shape in self.layout])
        pieces = zip(self.layout, jnp.split(vector, ends[:-1]), strict=True)
        parts, raw = (
            {name: x.reshape(shape) for (name, shape), x in pieces},
            self.arrays(observation),
        )
        parts |= {name: jnp.asarray(raw[name]).astype(dtype) for name, dtype in self.exact}
        return jax.tree.unflatten(self.structure, parts.values())

    def zeros(self) -> Observation:
        """An observation that it takes."""
        return {name: jnp.zeros(shape) for name, shape in self.layout}

    def update(self, normalizer: Normalizer, rows: Observation, valid: jax.Array) -> Normalizer:
        """`normalizer`, after the `valid` ones of these observations [num_envs, num_steps]."""
        if not (images := self._images):
            vectors = jax.vmap(jax.vmap(self.vector))(rows)
            return normalizer.update(vectors.reshape(valid.size, -1), valid.ravel())
        # Images are not normalised, and would take four times their memory as floats.
        others = tuple((name, shape) for name, shape in self.layout if name not in images)
        if not others:
            return normalizer
        flags = [np.full(math.prod(shape), name not in images) for name, shape in self.layout]
        places = np.flatnonzero(np.concatenate(flags))
        own = jax.tree.map(lambda x: x[places] if x.ndim else x, normalizer)
        own = View(others, is_partial=True).update(own, rows, valid)
        return jax.tree.map(lambda x, y: x.at[places].set(y) if x.ndim else y, normalizer, own)

    @property
    def _images(self) -> set[str]:
        shapes = dict(self.layout)
        return {k for k, x in self.exact if networks.is_image(jax.ShapeDtypeStruct(shapes[k], x))}


def _select(spec: Spec, keys: Sequence[str]) -> Spec:
    if not isinstance(spec, Mapping):
        raise ValueError("actor_keys needs an observation that is a dict, and this one is not.")
    if isinstance(keys, str) or not keys:
        raise ValueError(f'actor_keys is a tuple of keys, such as ("position",), not {keys!r}.')
    for key in (x for x in keys if x not in spec):
        raise ValueError(f"In actor_keys: {messages.unknown('key', key, map(str, spec))}")
    return type(spec)({k: x for k, x in spec.items() if k in keys})  # type: ignore[call-arg]
