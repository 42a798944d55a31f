"""Writes a table in blocks, as CSV or Parquet."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

_FORMULA = r"^\s*[-+=@]\s*\S"
_NUMBER = r"^\s*[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?\s*$"
_GROUP_BYTES = 2**22


class Sink:
    """A context in which to `write` tables of one schema.

    Attributes:
      guarded: how many cells got an apostrophe, lest a spreadsheet run them as formulas.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._writer = path, None
        self._waiting: list[pa.Table] = []
        self.guarded = 0

    @staticmethod
    def check(path: Path) -> None:
        if path.suffix.lower() not in _WRITERS:
            raise ValueError(f"The output's name must end in {', '.join(_WRITERS)}, unlike {path}.")

    def write(self, table: pa.Table) -> None:
        """Parquet's writer remembers every row group, so small tables wait for company."""
        self._waiting.append(table)
        if sum(x.nbytes for x in self._waiting) >= _GROUP_BYTES:
            self._flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._waiting and not kind:
                self._flush()
        finally:
            if self._writer:
                self._writer.close()

    def _flush(self) -> None:
        table, self._waiting = pa.concat_tables(self._waiting), []
        suffix = self._path.suffix.lower()
        if suffix != ".parquet":
            columns = [
                self._as_cells(*x) for x in zip(table.column_names, table.columns, strict=True)
            ]
            table = pa.table(columns, _guard(pa.array(table.column_names))[0].to_pylist())
        writer = self._writer = self._writer or _WRITERS[suffix](str(self._path), table.schema)
        writer.write_table(table)

    def _as_cells(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            raise ValueError(f"CSV cannot hold the {column.type} of {name!r}. Write Parquet.")
        if not pa.types.is_primitive(column.type) and not pa.types.is_decimal(column.type):
            column, count = _guard(column.cast(pa.large_string()))
            self.guarded += count
        return column


def _guard(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    is_formula = pc.and_not(*(pc.match_substring_regex(text, x) for x in (_FORMULA, _NUMBER)))
    guarded = pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return guarded, pc.sum(is_formula, min_count=0).as_py()


def _delimited(delimiter: str) -> Callable[[str, pa.Schema], pyarrow.csv.CSVWriter]:
    options = pyarrow.csv.WriteOptions(delimiter=delimiter)
    return lambda path, schema: pyarrow.csv.CSVWriter(path, schema, write_options=options)


_WRITERS = {".csv": _delimited(","), ".tsv": _delimited("\t"), ".parquet": pq.ParquetWriter}
