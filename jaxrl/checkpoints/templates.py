"""Takes any pytree apart for saving, and pours it back into a template of the same make."""

import dataclasses
import enum
import functools
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr

from jaxrl._core.types import Json, PyTree, Tree
from jaxrl.policies import Policy


class Misfit(ValueError):
    """What was saved is sound, and the template is not what it was saved from."""


def take_apart(tree: PyTree) -> tuple[dict[str, Json], dict[str, np.ndarray]]:
    """A description for JSON, and the arrays that have any elements."""
    leaves: dict[str, dict[str, Json]] = {}
    arrays: dict[str, np.ndarray] = {}
    for number, (name, leaf) in enumerate(_leaves(tree).items()):
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float | complex):
            raise TypeError(
                f"{name} is a {type(leaf).__name__}, and only arrays and numbers can be saved. "
                "Declare it with `flax.struct.field(pytree_node=False)`."
            )
        entry = leaves.setdefault(name, {"shape": list(np.shape(leaf)), "array": str(number)})
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            entry["key"], leaf = str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)
        array = np.asarray(leaf)
        entry["dtype"] = array.dtype.name if hasattr(leaf, "dtype") else None
        if array.size:
            arrays[str(number)] = array
    return {"leaves": leaves, "settings": dict(_settings(tree, ""))}, arrays


def fault(template: PyTree, description: Mapping[str, Json]) -> str | None:
    """How the template differs from what was saved, in anything but the values of its leaves."""
    saved, given = description["leaves"], _leaves(template)
    for name in sorted(saved.keys() ^ given.keys()):
        return f"{name} is {'only' if name in given else 'not'} in the template"
    for name, leaf in given.items():
        if (shape := list(np.shape(leaf))) != saved[name]["shape"]:
            return f"{name} has the shape {shape}, and was saved with {saved[name]['shape']}"
    return changed_setting(dict(_settings(template, "")), description["settings"])


def changed_setting(given: Mapping[str, str], saved: Mapping[str, str]) -> str | None:
    """The first that differs, in words. One that is new since the save keeps its value."""
    for name, value in given.items():
        if (before := saved.get(name, value)) != value:
            return f"{name} is {value}, and was saved as {before}"
    return None


def fill(template: Tree, description: Mapping[str, Json], arrays: Mapping[str, np.ndarray]) -> Tree:
    def restore(entry: Mapping[str, Json]) -> PyTree:
        if 0 in entry["shape"]:
            return jnp.asarray(np.zeros(entry["shape"], entry["dtype"]))
        array = arrays[entry["array"]]
        if "key" in entry:
            return jax.random.wrap_key_data(jnp.asarray(array), impl=entry["key"])
        return jnp.asarray(array) if entry["dtype"] else array.item()

    leaves = [restore(description["leaves"][name]) for name in _leaves(template)]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def settings_of(value: object, name: str) -> dict[str, str]:
    """The static value called `name` and, if it is a module, each of its fields, as text."""
    return dict(_setting(value, name))


def _leaves(tree: PyTree) -> dict[str, PyTree]:
    return {keystr(path).removeprefix("."): x for path, x in jax.tree.leaves_with_path(tree)}


def _settings(node: PyTree, prefix: str) -> Iterator[tuple[str, str]]:
    """The static fields within a pytree, which decide what it computes as much as its leaves."""
    children = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    if dataclasses.is_dataclass(node):
        is_child = {keystr(path) for path, _ in children}
        names = [x.name for x in dataclasses.fields(node) if f".{x.name}" not in is_child]
    else:
        names = ["scale_action_space"] * hasattr(node, "scale_action_space")
    for name in names:
        # The checkpoint itself holds the outermost class, and a policy's wrappers.
        if (prefix or name != "_class") and not (name == "wrappers" and isinstance(node, Policy)):
            yield from _setting(getattr(node, name), f"{prefix}.{name}".removeprefix("."))
    for path, child in children:
        if path:
            yield from _settings(child, prefix + keystr(path))


def _setting(value: object, name: str) -> Iterator[tuple[str, str]]:
    """As text that is the same in every process. Of code, that is only its name."""
    yield name, _text(value)
    parts = value
    if isinstance(value, functools.partial):
        parts = {"func": value.func, "args": value.args} | value.keywords
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = dict(_fields(value))
    elif isinstance(value, tuple | list):
        parts = {i: x for i, x in enumerate(value) if callable(x) or isinstance(x, Mapping)}
    for key, part in parts.items() if isinstance(parts, Mapping) else ():
        yield from _setting(part, f"{name}.{key}")


def _fields(module: Any) -> Iterator[tuple[str, object]]:
    """Not a Linen module's parent, nor its initialisers, which have had their effect."""
    is_flaxs = type(module).__module__.startswith("flax.")  # whose defaults may be renamed
    for field in dataclasses.fields(module):
        if field.name != "parent" and not field.name.endswith("_init"):
            value = getattr(module, field.name)
            yield field.name, "default" if is_flaxs and value is field.default else value


def _text(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, Mapping):
        return f"a mapping of {sorted(map(_text, value))}"
    if isinstance(value, np.ndarray | jax.Array):
        digest = hashlib.sha256(str(np.asarray(value).tolist()).encode()).hexdigest()
        return f"the array {digest[:16]}"
    if isinstance(value, enum.Enum | np.dtype):
        return value.name
    if isinstance(value, str | int | float | np.generic | None):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)
