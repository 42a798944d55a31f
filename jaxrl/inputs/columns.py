"""Named columns, which are read only if they are needed, and the arrays that they spell out."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from jax.typing import DTypeLike

from jaxrl._core.types import Array
from jaxrl.tables import headers

VECTOR = "__value__"
"""Ray's name for a column that holds whole observations."""


class Column(NamedTuple):
    """`read` gives finite numbers [rows, ...]. A role matters where columns go by their order."""

    read: Callable[[], Array]
    role: Literal["any", "selected", "spare"] = "any"


Columns = dict[str, Column]


class Found(headers.Found):
    """The headers of an array among some `Columns`."""

    def read(self, columns: Columns, dtype: DTypeLike | None = None) -> Array:
        arrays = [columns[header].read() for header in self.headers]
        if self.shape is None:
            return arrays[0]
        for header, array in zip(self.headers, arrays, strict=True):
            if len(array) and math.prod(array.shape[1:]) != 1:
                raise ValueError(f"The column {header!r} must hold one number in each row.")
        return join(arrays, dtype).reshape(len(arrays[0]), *self.shape)


def join(arrays: Sequence[Array], dtype: DTypeLike | None = None) -> Array:
    """[rows, cells]. It is stored a column at a time, as the sources are, which is far faster."""
    planes = [x.reshape(len(x), math.prod(x.shape[1:])).T for x in arrays]
    return arrays[0].__array_namespace__().concatenate(planes, dtype=dtype).T


def find(name: str, names: tuple[str, ...]) -> Found | None:
    """An observation's array. Logs put `obs/` before its name, and that spelling comes first."""
    found = headers.find(f"obs/{name}", names) or headers.find(name, names)
    return Found(*found) if found else None


def require(name: str, columns: Columns) -> Found:
    if name in columns:
        if rival := headers.find(f"obs/{name}", tuple(columns)):  # which a policy would prefer
            raise ValueError(
                f"The columns {headers.listed([name, *rival.headers])} could each be {name!r}."
            )
        return Found((name,), None)
    if found := find(name, tuple(columns)):
        return found
    raise headers.missing(name, columns)
