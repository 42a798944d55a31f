"""Checks at trace time, which turn mistakes of shape and type into errors that name them."""

from collections.abc import Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.tree_util import keystr
from jax.typing import DTypeLike

from jaxrl._core.types import Action, KeyPath, PyTree, Spec, Tree


def conform_action(action: Action, spec: Spec) -> Action:
    """`action` with the shapes of `spec`, and with its floating-point types."""

    def conform(path: KeyPath, part: Spec, value: PyTree) -> jax.Array:
        value = jnp.asarray(value)
        if value.shape != part.shape and not (value.ndim == 0 and part.shape == (1,)):
            raise ValueError(
                f"action{keystr(path)} has shape {value.shape}, but its spec has {part.shape}. "
                "`step` takes one action; use `jax.vmap(env.step)` for a batch."
            )
        is_float = jnp.issubdtype(part.dtype, jnp.floating)
        dtype = jax.dtypes.canonicalize_dtype(part.dtype) if is_float else value.dtype
        return jnp.asarray(value, dtype).reshape(part.shape)

    return jax.tree.map_with_path(conform, spec, _with_containers_of(spec, action))


def _with_containers_of(spec: Spec, action: Action) -> Action:
    """To JAX, a `dict` and an `OrderedDict` differ, and so do a list and any kind of tuple."""
    if isinstance(spec, Mapping):
        if not isinstance(action, Mapping) or action.keys() != spec.keys():
            raise ValueError(f"The action must be a mapping with the keys {list(spec)}.")
        mapping_type: Any = type(spec)
        return mapping_type({key: _with_containers_of(spec[key], action[key]) for key in spec})
    if jax.tree_util.all_leaves([spec]) or not isinstance(action, tuple | list):
        return action
    parts, structure = jax.tree.flatten(spec, lambda x: x is not spec)
    if len(action) != len(parts):
        raise ValueError(f"The action must have {len(parts)} parts, not {len(action)}.")
    return jax.tree.unflatten(structure, map(_with_containers_of, parts, action))


def conform_state(name: str, new: Tree, old: Tree) -> Tree:
    """`new` with exactly the types of `old`, whose structure and shapes it must have."""
    if len({jax.tree.structure(new), jax.tree.structure(old)}) > 1:
        paths = [{keystr(path) for path, _ in jax.tree.leaves_with_path(t)} for t in (new, old)]
        changed = ", ".join(name + path for path in sorted(paths[0] ^ paths[1]))
        raise ValueError(
            f"The structure of the state differs from the one that `reset` gives it, in "
            f"{changed or f'a static field of {name}'}. Set it at reset, in `initialize_episode` "
            f"or on `env.{name}`."
        )

    def conform(path: KeyPath, value: PyTree, before: jax.Array) -> jax.Array:
        value = jnp.asarray(value)
        was_float, is_float = (jnp.issubdtype(x.dtype, jnp.floating) for x in (before, value))
        if value.shape != before.shape or (is_float and not was_float):
            raise ValueError(
                f"{name}{keystr(path)} is {before.dtype}{list(before.shape)} after `reset`, but "
                f"becomes {value.dtype}{list(value.shape)}. Give it that type and shape at reset."
            )
        return jnp.asarray(value, before.dtype)

    return jax.tree.map_with_path(conform, new, old)


def as_pair(method: str, result: object, meaning: str = "(task, physics)") -> tuple[PyTree, PyTree]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"`{method}` must return {meaning}, not {type(result).__name__}.")
    return result


def as_scalar(name: str, value: PyTree, dtype: DTypeLike) -> jax.Array:
    array = jnp.asarray(value, dtype)
    chex.assert_size(array, 1, custom_message=f"{name} must be a scalar", exception_type=ValueError)
    return array.reshape(())
