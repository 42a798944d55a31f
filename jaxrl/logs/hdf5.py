"""Reads arrays from an HDF5 file, and from no other file that it points to."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.tables.binary import Spend

Node: TypeAlias = Any  # a group or a data set of h5py, which may not be installed

_SMALLEST = 256  # bytes that a group or an array counts as, since a file may link one many times


def read(
    path: Path, groups: Iterable[str], names: Sequence[str], spend: Spend
) -> Iterator[dict[str, PyTree]]:
    """For each of the top `groups`, its members `names`: arrays, or nested dicts of them."""
    try:
        import h5py
    except ImportError:
        raise ImportError(f"{path} is in HDF5, which needs `pip install h5py`.") from None

    def member(group: Node, name: str) -> Node:
        if not isinstance(group, h5py.Group):
            raise KeyError(f"{group.name}/{name}")
        if not isinstance(group.get(name, h5py.HardLink(), getlink=True), h5py.HardLink):
            raise ValueError(f"{group.name}/{name} is a link, which could lead to another file.")
        return group[name]

    def load(node: Node, above: frozenset[Any]) -> PyTree:
        spend(_SMALLEST)
        if isinstance(node, h5py.Dataset):
            return _array(node, spend)
        if not isinstance(node, h5py.Group) or node.id in above:
            raise ValueError(f"{node.name} is neither an array nor a tree of them.")
        return {name: load(member(node, name), above | {node.id}) for name in node}

    with h5py.File(path, "r") as file:
        for group in groups:
            yield {name: load(member(member(file, group), name), frozenset()) for name in names}


def _array(dataset: Node, spend: Spend) -> PyTree:
    if dataset.is_virtual or dataset.external:
        raise ValueError(f"{dataset.name} keeps its data in other files, which are never read.")
    spend(max(dataset.nbytes, math.prod(dataset.chunks or ()) * dataset.dtype.itemsize))
    if not dataset.dtype.hasobject:
        return dataset[()]
    if dataset.ndim != 1:
        raise ValueError(f"{dataset.name} holds neither numbers nor an image for each step.")
    rows = np.empty(len(dataset), object)  # of lengths that the file does not declare
    for row in range(len(rows)):
        rows[row] = dataset[row]
        spend(_SMALLEST + np.asarray(rows[row]).nbytes)
    return rows
