"""The order of an observation's arrays in a network's input."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

Layout = tuple[tuple[str, tuple[int, ...]], ...]
"""The name and shape of each array in an observation, in the order of the network's inputs."""


def flatten(layout: Layout, observation: Any) -> jax.Array:
    """One observation as a vector. Arrays are matched by name, so their order does not matter."""
    parts = named_leaves(observation)
    shapes = {name: jnp.shape(part) for name, part in parts.items()}
    if shapes != dict(layout):
        raise ValueError(
            f"The policy takes one observation with the shapes {dict(layout)}, but got {shapes}."
        )
    return jnp.concatenate([jnp.ravel(parts[name]) for name, _ in layout], dtype=float)


def named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
