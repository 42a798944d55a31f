"""Converts dm_env's specs to Gymnasium's spaces, and values between the two."""

from collections.abc import Mapping

import numpy as np
from dm_env import specs
from gymnasium import spaces

from jaxrl._core.types import Action, PyTree, Spec
from jaxrl.spaces.bounds import bounds_of


def to_space(spec: Spec) -> spaces.Space[PyTree]:
    if isinstance(spec, specs.DiscreteArray):
        return spaces.Discrete(spec.num_values)
    if isinstance(spec, specs.Array):
        return spaces.Box(*bounds_of(spec), spec.shape, spec.dtype)
    if isinstance(spec, Mapping):  # as pairs, because `Dict` sorts the keys of a dict
        return spaces.Dict([(key, to_space(part)) for key, part in spec.items()])
    if isinstance(spec, tuple | list):
        return spaces.Tuple(map(to_space, spec))
    raise TypeError(f"Gymnasium has no space for a spec of type {type(spec).__name__}.")


def to_element(space: spaces.Space[PyTree], value: PyTree) -> PyTree:
    """A writable NumPy copy of `value`, with the containers and types of `space`."""
    if isinstance(space, spaces.Dict):
        return {key: to_element(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(to_element, space, value))
    array = np.array(value, space.dtype)
    return array[()] if isinstance(space, spaces.Discrete) else array


def to_action(spec: Spec, element: PyTree) -> Action:
    """An element of `to_space(spec)`, or a batch of them, with the containers of `spec`."""
    if isinstance(spec, Mapping) and isinstance(element, Mapping):
        return {key: to_action(spec.get(key), part) for key, part in element.items()}
    if isinstance(spec, tuple | list):
        if len(element) != len(spec):
            raise ValueError(f"The action must have {len(spec)} parts, not {len(element)}.")
        return getattr(spec, "_make", type(spec))(map(to_action, spec, element))
    return np.asarray(element)
