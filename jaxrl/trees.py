"""Small operations on whole pytrees."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Tree = TypeVar("Tree")


def select(condition: ArrayLike, yes: Tree, no: Tree) -> Tree:
    """`yes` where the scalar `condition` holds, and otherwise `no`."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), yes, no)


def all_finite(tree: Any) -> jax.Array:
    checks = (jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))
    return functools.reduce(jnp.logical_and, checks, jnp.array(True))


def zero_non_finite(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), tree)


def as_arrays(tree: Tree) -> Tree:
    """Every leaf as an array of a definite type. A weak type would cost a second compile."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)
