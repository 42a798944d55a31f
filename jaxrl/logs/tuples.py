"""RLlib's JSON spells a tuple of arrays as it spells rows: as a list of lists."""

import jax

from jaxrl._core.types import Cells, PyTree


class Undecided(ValueError):
    """A column has as many lists as each has items, and no other line has shown what they are."""


class Layouts:
    """Remembers, for a file's columns, whether a list is a part of a tuple or a row."""

    def __init__(self) -> None:
        self._has_parts: dict[str, bool] = {}

    def split(self, name: str, values: Cells, rows: int, assumes_rows: bool) -> PyTree:
        """The column of a batch of `rows`, with each tuple as a dict with the keys "0", "1", ...

        Raises `Undecided` if it could be either, unless it `assumes_rows`.
        """
        if isinstance(values, dict):
            return {k: self.split(f"{name}/{k}", x, rows, True) for k, x in values.items()}
        if not isinstance(values, list) or not values:
            return values
        can_be_parts = all(_has_rows(part, rows) for part in values)
        if can_be_parts and (len(values) != rows or _differ(values)):
            self._has_parts[name] = True
        elif not can_be_parts:
            self._has_parts[name] = False
        elif name not in self._has_parts and rows > 1 and not assumes_rows:
            raise Undecided(
                f"{name} is ambiguous: its {rows} lists may be the steps, or the parts of a tuple. "
                "If they are steps, pass columns={'actions': 'actions'}. Store parts as an object, "
                '{"0": [...], "1": [...]}.'
            )
        if can_be_parts and self._has_parts.get(name):
            return self.split(name, {str(i): x for i, x in enumerate(values)}, rows, assumes_rows)
        return values


def restore(column: PyTree) -> PyTree:
    """The column with a tuple wherever a dict has the keys "0", "1", ..."""
    if not isinstance(column, dict):
        return column
    if column.keys() == set(map(str, range(len(column)))):
        return tuple(restore(column[str(number)]) for number in range(len(column)))
    return {key: restore(part) for key, part in column.items()}


def _has_rows(part: PyTree, rows: int) -> bool:
    """Whether it is a list of `rows`, or a container of such lists."""
    if isinstance(part, dict):
        return bool(part) and all(_has_rows(x, rows) for x in part.values())
    if not isinstance(part, list) or not part:
        return False
    is_array = len({isinstance(item, list) for item in part}) == 1
    return (len(part) == rows and is_array) or all(_has_rows(x, rows) for x in part)


def _differ(parts: list[PyTree]) -> bool:
    """Whether each is of one type and shape, as an array is, and they are not all of the same."""
    kinds = set()
    for part in parts:
        items = part if isinstance(part, list) else [part]
        own = {(jax.tree.structure(x), *map(type, jax.tree.leaves(x))) for x in items}
        if len(own) > 1:
            return False
        kinds |= own
    return len(kinds) > 1
