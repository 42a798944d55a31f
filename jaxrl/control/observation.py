"""Flattens observations, and infers their specs."""

from collections import OrderedDict
from collections.abc import MutableMapping
from typing import Any

import jax
import jax.numpy as jnp
from dm_env import specs

from jaxrl._core.types import KeyPath, Observation, Spec

FLAT_OBSERVATION_KEY = "observations"


def flatten_observation(
    observation: Observation, output_key: str = FLAT_OBSERVATION_KEY
) -> Observation:
    """Joins a mapping of arrays into `{output_key: vector}`, a mapping of the same type.

    An `OrderedDict` is joined in its own order, and any other mapping in that of its sorted keys.
    """
    if not isinstance(observation, MutableMapping):
        raise ValueError(
            f"Can only flatten dict-like observations, not {type(observation).__name__}."
        )
    keys = observation if isinstance(observation, OrderedDict) else sorted(observation)
    mapping_type: Any = type(observation)
    joined = jnp.concatenate([jnp.ravel(observation[key]) for key in keys])
    return mapping_type([(output_key, joined)])


def infer_spec(observation: Observation) -> Spec:
    """An `Array` spec for each leaf, named after its place."""

    def describe(path: KeyPath, leaf: jax.Array) -> specs.Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        return specs.Array(leaf.shape, leaf.dtype, name=name or None)

    return jax.tree.map_with_path(describe, observation)
