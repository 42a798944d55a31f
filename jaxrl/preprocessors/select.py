"""The preprocessor that chooses columns."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from jaxrl._core.types import Array, PyTree
from jaxrl.inputs import columns as named
from jaxrl.inputs.columns import Column, Columns
from jaxrl.inputs.signature import Signature


@dataclasses.dataclass(init=False)
class SelectColumns:
    """Chooses the columns that make an observation.

    Args:
      columns: their names, in the order of a flat observation. Or a dict that gives, for each
        array that the policy observes, its column or a list of them.
    """

    columns: list[str] | dict[str, list[str] | str]

    def __init__(self, columns: Iterable[Any] | Mapping[str, Any]) -> None:
        if isinstance(columns, Mapping):
            self.columns = {
                str(name): str(x) if isinstance(x, str | int) else as_headers(x)
                for name, x in columns.items()
            }
        else:
            self.columns = as_headers(columns)
        if not self.columns:
            raise ValueError("SelectColumns needs at least one column.")

    def apply(self, columns: Columns, signature: Signature) -> Columns:
        def read(source: str | list[str]) -> Array:
            if isinstance(source, str):
                return named.require(source, columns).read(columns)
            return named.join([read(name) for name in source])

        if isinstance(self.columns, dict):
            return {name: Column(functools.partial(read, x)) for name, x in self.columns.items()}
        headers = [x for name in self.columns for x in named.require(name, columns).headers]
        return {header: columns[header]._replace(role="selected") for header in headers}

    def names(self) -> PyTree:
        return {name: name for name in self.columns} if isinstance(self.columns, dict) else ""


def as_headers(names: Iterable[Hashable]) -> list[str]:
    if isinstance(names, str | set | frozenset):
        raise TypeError(f"Columns must be given as a list, in order, and not as {names!r}.")
    headers = [str(name) for name in names]
    if len(set(headers)) < len(headers):
        raise ValueError(f"The column {max(headers, key=headers.count)!r} is listed twice.")
    return headers
