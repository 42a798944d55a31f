"""The order of an observation's arrays in a network's input."""

import jax
import jax.numpy as jnp

from jaxrl._core.types import Observation, PyTree

Layout = tuple[tuple[str, tuple[int, ...]], ...]
"""The name and shape of each array in an observation, in the order of the network's inputs."""


def flatten(layout: Layout, observation: Observation) -> jax.Array:
    """One observation as a vector. Arrays are matched by name, so their order does not matter."""
    parts = named_leaves(observation)
    shapes = {name: jnp.shape(part) for name, part in parts.items()}
    if shapes != dict(layout):
        raise ValueError(
            f"The policy takes one observation with the shapes {dict(layout)}, but got {shapes}."
        )
    return jnp.concatenate([jnp.ravel(parts[name]) for name, _ in layout], dtype=float)


def named_leaves(tree: PyTree) -> dict[str, PyTree]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
