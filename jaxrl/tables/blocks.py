"""What every reader gives: some consecutive rows of a table."""

import dataclasses
from collections.abc import Callable

import pyarrow as pa

from jaxrl.tables.notation import Notation


@dataclasses.dataclass(frozen=True)
class Block:
    """Rows of a table.

    Attributes:
      table: all columns. A name is empty if the column has no header.
      place: names a row's place in its file, such as "line 12".
      notation: how the file writes numbers as text. All its blocks share one.
    """

    table: pa.Table
    place: Callable[[int], str]
    notation: Notation = dataclasses.field(default_factory=Notation)

    @property
    def named(self) -> pa.Table:
        """The columns that have a header."""
        return self.table.select([i for i, name in enumerate(self.table.column_names) if name])
