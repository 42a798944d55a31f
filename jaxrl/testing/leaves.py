"""Compares pytrees with each other and with specs, and describes each fault with its leaf."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from jax.tree_util import keystr

from jaxrl._core.types import PyTree, Spec
from jaxrl.spaces.bounds import bounds_of


def named(name: str, tree: PyTree) -> dict[str, PyTree]:
    return {name + keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def is_key(leaf: PyTree) -> bool:
    """Whether it is a random key, typed or raw."""
    is_raw = leaf.dtype == np.uint32 and leaf.shape[-1:] == (2,)
    return is_raw or jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def non_finite(name: str, tree: PyTree) -> list[str]:
    leaves = named(name, tree).items()
    return [place for place, x in leaves if not is_key(x) and not np.isfinite(x).all()]


def static_arrays(name: str, tree: PyTree) -> Iterator[str]:
    """The static fields that hold arrays, which `jit` cannot compare."""
    for field in _static_fields(tree):
        held = jax.tree.leaves(getattr(tree, field))
        if any(isinstance(x, np.ndarray | jax.Array) for x in held):
            yield f"{name}.{field}"
    for key, child in _one_level(tree)[0].items():
        yield from static_arrays(name + key, child)


def structure_changes(name: str, old: PyTree, new: PyTree) -> Iterator[str]:
    """How the containers and static fields of `new` differ from those of `old`."""
    (before, old_node), (after, new_node) = _one_level(old), _one_level(new)
    if before.keys() != after.keys() and type(old) is type(new):
        yield from (f"{name}{key} appears" for key in after if key not in before)
        yield from (f"{name}{key} disappears" for key in before if key not in after)
    elif old_node == new_node:
        for key in before:
            yield from structure_changes(name + key, before[key], after[key])
    elif type(old) is not type(new):
        yield f"{name} changes from {_kind(old)} to {_kind(new)}"
    elif fields := [x for x in _static_fields(old) if getattr(old, x) != getattr(new, x)]:
        for field in fields:
            values = f"from {getattr(old, field)!r} to {getattr(new, field)!r}"
            yield f"the static field {name}.{field} changes {values}"
    else:
        yield f"{name} changes from {old_node} to {new_node}"


def type_changes(name: str, old: PyTree, new: PyTree) -> Iterator[str]:
    """How the shapes and types in `new` differ from those in `old`, which has its structure."""
    for (place, before), after in zip(named(name, old).items(), jax.tree.leaves(new), strict=True):
        if _type(before) != _type(after):
            yield f"{place} changes from {_type(before)} to {_type(after)}"


def value_changes(name: str, old: PyTree, new: PyTree) -> Iterator[str]:
    for (place, before), after in zip(named(name, old).items(), jax.tree.leaves(new), strict=True):
        if not is_key(before) and not np.allclose(before, after, atol=1e-5, equal_nan=True):
            yield f"{place} is {before} and then {after}"


def spec_faults(name: str, spec: Spec) -> Iterator[str]:
    for place, part in named(name, spec).items():
        if not isinstance(part, specs.Array):
            yield f"{place} has a {type(part).__name__} for a spec, not a `dm_env.specs.Array`"
        elif np.isnan(bounds_of(part)).any():
            yield f"{place} has a bound that is NaN"


def spec_mismatches(name: str, spec: Spec, value: PyTree) -> Iterator[str]:
    """How the structure, shapes and types of `value` depart from `spec`."""
    if changes := list(structure_changes(name, spec, value)):
        yield from (f"between its spec and its value, {change}" for change in changes)
        return
    for (place, part), x in zip(named(name, spec).items(), jax.tree.leaves(value), strict=True):
        if (x.shape, x.dtype) != (part.shape, jax.dtypes.canonicalize_dtype(part.dtype)):
            yield f"{place} is {_type(x)}, but its spec is {part.dtype}{list(part.shape)}"


def out_of_bounds(name: str, spec: Spec, value: PyTree) -> Iterator[str]:
    for (place, part), x in zip(named(name, spec).items(), jax.tree.leaves(value), strict=True):
        low, high = (bound.astype(x.dtype) for bound in bounds_of(part))
        if ((x < low) | (x > high)).any():
            yield f"{place} is {x}, but its spec allows only {low} to {high}"


def _one_level(node: PyTree) -> tuple[dict[str, PyTree], PyTree]:
    """The children of `node` by name, and its structure without theirs."""
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
    return {keystr(path): child for path, child in children if path}, structure


def _static_fields(node: PyTree) -> list[str]:
    fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else ()
    return [field.name for field in fields if f".{field.name}" not in _one_level(node)[0]]


def _kind(node: PyTree) -> str:
    return "an array" if jax.tree_util.all_leaves([node]) else type(node).__name__


def _type(leaf: PyTree) -> str:
    weak = "weakly typed " if getattr(leaf, "weak_type", False) else ""
    return f"{weak}{leaf.dtype}{list(leaf.shape)}"
