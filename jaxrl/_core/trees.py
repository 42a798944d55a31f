"""Small operations on whole pytrees."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core import subclasses
from jaxrl._core.types import PyTree, Tree


class Base(struct.PyTreeNode):
    """A `PyTreeNode` to subclass, whose class is part of its structure.

    JAX compares the structures of dataclasses without their classes. For two subclasses with
    the same fields, `jit` would now and then run the code that it traced for the other.

    A subclass may give a field a new default without an annotation, and cannot misspell a hook.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        subclasses.refuse_misspellings(cls)
        subclasses.adopt_defaults(cls)
        cls.__annotations__ = cls.__annotations__ | {"_class": type}
        cls._class = struct.field(pytree_node=False, default=cls, kw_only=True, repr=False)  # type: ignore[attr-defined]
        super().__init_subclass__(**kwargs)


def select(condition: ArrayLike, yes: Tree, no: Tree) -> Tree:
    """`yes` where the scalar `condition` holds, and otherwise `no`."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), yes, no)


def repeat(tree: Tree, *counts: int) -> Tree:
    """Copies of every leaf, along new leading axes of these sizes."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (*counts, *jnp.shape(x))), tree)


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def all_finite(tree: PyTree) -> jax.Array:
    checks = (jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))
    return functools.reduce(jnp.logical_and, checks, jnp.array(True))


def zero_non_finite(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), tree)


def as_arrays(tree: Tree) -> Tree:
    """Every leaf as an array of a definite type. A weak type would cost a second compile."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)


def checksum(tree: PyTree) -> jax.Array:
    """uint32[2], which any change to the bits or the order of the leaves' elements scrambles."""

    def words(leaf: PyTree) -> jax.Array:
        array = jnp.ravel(leaf)
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            return jax.random.key_data(array).ravel()
        array = array.astype(jnp.float32) if array.dtype.itemsize < 4 else array
        return array.view(jnp.uint32)

    def mix(x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = (x ^ (x >> 16)) * np.uint32(2**32 / math.sqrt(2) // 2 * 2 + 1)
        return x ^ (x >> 16)

    # Leaf by leaf, so that under `vmap` the leaves that all examples share are read once.
    total, start = jnp.zeros(2, jnp.uint32), 1
    for bits in map(words, jax.tree.leaves(tree)):
        places = jnp.arange(start, start + 2 * len(bits), dtype=jnp.uint32).reshape(2, len(bits))
        total += mix(bits ^ mix(places)).sum(axis=1, dtype=jnp.uint32)
        start += places.size
    return total


def fingerprint(tree: PyTree) -> str:
    """The checksum of concrete leaves, as text."""
    return "".join(f"{word:08x}" for word in checksum(tree).tolist())
