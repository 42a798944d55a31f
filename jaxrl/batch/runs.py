"""Operations on runs of equal rows in NumPy arrays. A run begins where `first` holds."""

import numpy as np


def changes(*keys: np.ndarray) -> np.ndarray:
    """Whether each row is the first, or differs from the one before in any of `keys`."""
    first = np.ones(len(keys[0]), bool)
    first[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return first


def by_first_row(*keys: np.ndarray) -> np.ndarray:
    """Numbers the combinations of `keys` from 0, in the order in which they first appear."""
    order = np.lexsort(keys)
    first = changes(*(key[order] for key in keys))
    numbers = np.empty_like(order)
    numbers[order] = np.argsort(np.argsort(order[first]))[np.cumsum(first) - 1]
    return numbers


def grouped(chosen: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """The numbers of the `chosen` rows, sorted by `keys` and otherwise in order."""
    if chosen.all():
        return np.lexsort(keys[::-1]).astype(np.int32)
    (rows,) = np.nonzero(chosen)
    return rows[np.lexsort([key[rows] for key in reversed(keys)])]


def spread(reduction: np.ufunc, values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """For each row, the reduction of `values` over its run."""
    return repeat(reduction.reduceat(values, np.flatnonzero(first)), first)


def repeat(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """For each row, its run's value."""
    return np.repeat(values, np.diff(np.flatnonzero(first), append=len(first)))


def running_count(flags: np.ndarray, first: np.ndarray) -> np.ndarray:
    """For each row, how many of its run's `flags` hold, up to and with its own."""
    total = np.cumsum(flags, dtype=np.int32)
    return total - repeat((total[first] - flags[first]).astype(np.int32), first)
