"""Whether one row leads to another, as far as their observations tell."""

import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jaxrl._core.types import Array, PyTree

_WIDTH = 8  # numbers of an observation that are compared
_MOST_PAIRS = 256


def excerpt(column: PyTree) -> PyTree:
    """[rows, _WIDTH]: a few numbers of each observation, or None if it has none."""
    leaves = [x for x in jax.tree.leaves(column) if math.prod(x.shape[1:])]
    if not leaves:
        return None
    parts = [_evenly(x.reshape(len(x), math.prod(x.shape[1:]))).astype(np.float32) for x in leaves]
    return _evenly(parts[0].__array_namespace__().concatenate(parts, axis=1))


def direction(columns: Mapping[str, PyTree], before: np.ndarray, after: np.ndarray) -> int:
    """1 if the rows `before` lead to those `after`, -1 if they follow them, and else 0."""
    if not len(before) or not {"obs", "new_obs"} <= columns.keys():
        return 0
    before, after = (x[:: len(x) // _MOST_PAIRS + 1] for x in (before, after))
    chain = Chain([columns], [int(max(before.max(), after.max())) + 1], before[:0])
    forward, backward = (chain.links(*x) > 0 for x in ((before, after), (after, before)))
    if backward.all() and 2 * forward.sum() < len(before) and len(before) > 1:
        return -1
    return int(forward.all() and not backward.all())


class Chain:
    """Compares `new_obs` with `obs`, in tables whose rows are counted end to end.

    Args:
      followed: rows that the next row of their table surely follows. Unless those agree, the log
        does not repeat its observations, and a difference elsewhere means nothing.
    """

    def __init__(
        self, tables: Sequence[Mapping[str, PyTree]], sizes: Sequence[int], followed: np.ndarray
    ) -> None:
        self._tables, self._starts = tables, np.cumsum([0, *sizes])
        rows = followed[:: len(followed) // _MOST_PAIRS + 1]
        self._known = self._compare(rows, rows + 1)

    @property
    def is_shuffled(self) -> bool:
        """Whether the rows within a table do not follow one another."""
        return bool((self._known < 0).any())

    def links(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """For each pair of rows: 1 if one leads to the other, -1 if it cannot, and else 0."""
        links = self._compare(before, after)
        return links if self._known.any() and not self.is_shuffled else np.maximum(links, 0)

    def _compare(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        left, right = self._take("new_obs", before), self._take("obs", after)
        is_same = np.isclose(left, right, 1e-3, 1e-4).all(axis=1)
        return np.where(np.isnan(left + right).any(axis=1), 0, np.where(is_same, 1, -1))

    def _take(self, name: str, rows: np.ndarray) -> np.ndarray:
        result = np.full((len(rows), _WIDTH), np.nan)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for owner in np.unique(owners):
            own = rows[owners == owner] - self._starts[owner]
            column = jax.tree.map(
                lambda x, own=own: np.asarray(x)[own], self._tables[owner].get(name)
            )
            if (values := excerpt(column)) is not None:
                result[owners == owner] = values
        return result


def _evenly(array: Array) -> Array:
    return array[:, np.linspace(0, array.shape[1] - 1, _WIDTH).round().astype(int)]
