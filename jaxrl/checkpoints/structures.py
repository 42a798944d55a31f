"""The containers of an observation or an action as JSON, and back.

No class is imported by its name. One of the user's own comes back as a named tuple of its fields.
"""

import collections
import functools
from collections.abc import Mapping

import jax
from jax.tree_util import PyTreeDef, keystr

from jaxrl._core.types import Json, PyTree

_ARRAY = "array"


def describe(structure: PyTreeDef) -> Json:
    return _describe(jax.tree.unflatten(structure, [_ARRAY] * structure.num_leaves))


def restore(description: Json) -> PyTreeDef:
    return jax.tree.structure(_restore(description))


def _describe(node: PyTree) -> Json:
    if node is None or isinstance(node, str):
        return node
    children = jax.tree.leaves_with_path(node, lambda x: x is not node)
    if isinstance(node, Mapping):
        kind = "dict" if list(node) == sorted(node) and type(node) is dict else "ordered"
        return {kind: [[path[0].key, _describe(x)] for path, x in children]}
    if type(node) in (tuple, list):
        return {type(node).__name__: [_describe(x) for _, x in children]}
    return {"fields": [[keystr(path, simple=True), _describe(x)] for path, x in children]}


def _restore(description: Json) -> PyTree:
    if not isinstance(description, dict):
        return description
    ((kind, items),) = description.items()
    if kind in ("tuple", "list"):
        return (tuple if kind == "tuple" else list)(map(_restore, items))
    parts = {key: _restore(x) for key, x in items}
    if kind == "fields":
        return _record(tuple(parts))(*parts.values())
    return {"dict": dict, "ordered": collections.OrderedDict}[kind](parts)


@functools.cache
def _record(fields: tuple[str, ...]) -> type:
    return collections.namedtuple("Record", fields, rename=True)
