"""Faults that belong to one row of a table."""

from collections.abc import Callable

import numpy as np


class RowError(ValueError):
    """A fault in a row of some arrays. A reader catches it, and says where that row came from."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"Row {row}: {cause}")
        self.row, self.cause = row, cause


class PlacedError(ValueError):
    """A fault whose message starts with its place in a file, such as "line 12"."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")


def refuse(faulty: np.ndarray, cause: Callable[[int], str]) -> None:
    """Raises for the first row that is `faulty`, with the `cause` of that row."""
    if faulty.any():
        row = int(faulty.argmax())
        raise RowError(row, cause(row))
