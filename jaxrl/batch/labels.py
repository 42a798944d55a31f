"""The words that a batch's numbers stand for, where a table held choices such as "low"."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jaxrl._core import messages
from jaxrl._core.types import Array, KeyPath, PyTree
from jaxrl.batch import plans, schema

Labels = Mapping[str, tuple[str, ...]]
"""For a cell, by its header in `to_pandas`, such as "obs_1": the words for 0, 1 and so on."""


def column_of(cell: str) -> str:
    """The batch's column that a labelled cell is in."""
    return next(name for name in schema.VECTORS if cell.startswith(name))


def check(labels: Mapping[str, Sequence[str]], columns: Mapping[str, PyTree]) -> Labels:
    """The labels as tuples, once each is known to be of a cell of `obs`, `new_obs` or `actions`."""
    if not labels:
        return {}
    vectors = {name: columns[name] for name in schema.VECTORS if name in columns}
    leaves = jax.tree.leaves_with_path(vectors)
    rank = next((columns[name].ndim for name in schema.SCALARS if name in columns), 1)
    cells = [cell for path, x in leaves for cell in plans.cell_names(_keys(path), x.shape[rank:])]
    if unknown := [cell for cell in labels if cell not in cells]:
        raise ValueError(messages.unknown("observed or chosen cell", unknown[0], cells))
    return {cell: tuple(map(str, own)) for cell, own in sorted(labels.items())}


def unite(tables: Sequence[Labels]) -> dict[str, tuple[str, ...]]:
    """Labels that cover those of all `tables`. A cell of `new_obs` gets the same as in `obs`."""
    if not any(tables):
        return {}
    from jaxrl.tables import choices  # Arrow takes a while to import

    lists: dict[str, list[tuple[str, ...]]] = {}
    for table in tables:
        for cell, own in table.items():
            if not all(cell in other for other in tables):
                raise ValueError(
                    f"{cell} holds labels such as {own[0]!r} in only some of the rows."
                )
            lists.setdefault(cell.removeprefix("new_"), []).append(own)
    return {cell: choices.unite(cell, lists[cell.removeprefix("new_")]) for cell in tables[0]}


def reordered(labels: Labels, given: Mapping[str, Sequence[str]]) -> Labels:
    """The labels, with a user's own list wherever there is one for a cell."""
    by_stem = {cell.removeprefix("new_"): tuple(own) for cell, own in given.items()}
    if unknown := by_stem.keys() - labels.keys():
        raise ValueError(messages.unknown("labelled cell", min(unknown), labels))
    result = {cell: by_stem.get(cell.removeprefix("new_"), own) for cell, own in labels.items()}
    for cell, own in labels.items():
        if absent := set(own) - set(result[cell]):
            raise ValueError(f"{cell} has {min(absent)!r}, which is none of {list(result[cell])}.")
    return result


def renumber(columns: Mapping[str, PyTree], old: Labels, new: Labels) -> dict[str, PyTree]:
    """The columns, with the numbers that `new` gives the labels."""
    tables = {x: np.array([*map(new[x].index, old[x])]) for x in old if old[x] != new[x]}
    if not tables:
        return dict(columns)

    def change(path: KeyPath, array: Array) -> Array:
        xp, shape = array.__array_namespace__(), array.shape[1:]
        for cell, place in zip(
            plans.cell_names(_keys(path), shape), np.ndindex(shape), strict=True
        ):
            if cell in tables:
                is_cell = np.zeros((1, *shape), bool)
                is_cell[0, *place] = True
                codes = xp.asarray(tables[cell], array.dtype)[array[:, *place].astype(int)]
                array = xp.where(is_cell, codes.reshape(-1, *[1] * len(shape)), array)
        return array

    return jax.tree.map_with_path(change, dict(columns))


def _keys(path: KeyPath) -> list[str]:
    return [jax.tree_util.keystr((key,), simple=True) for key in path]
