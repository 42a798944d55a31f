"""Predicts from one file into another."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa

from jaxrl._core import files
from jaxrl._core.types import Cells, Json
from jaxrl.inputs import containers, features
from jaxrl.serving.pipeline import Past, Pipeline
from jaxrl.tables import arrow, cells, choices, headers, reading, totals, writing
from jaxrl.tables.blocks import Block
from jaxrl.tables.errors import RowError


def predict(
    pipeline: Pipeline,
    source: Path,
    out: Path,
    key: jax.Array | None,
    with_log_prob: bool,
    keep: Sequence[str],
    on_progress: Callable[[float], object],
    labels: Mapping[str, Sequence[str]],
    overwrite: bool,
) -> dict[str, Json]:
    """Does the work of `RLPredictor.predict_file`."""
    if out.exists() and source.exists() and out.samefile(source):
        raise ValueError(f"{out} is the input. Write the actions to another file.")
    done, watch, past = 0, totals.Watch(), Past()
    labels = {name: choices.check(name, own) for name, own in labels.items()}
    writing.Sink.check(out)
    with files.drafting(out, overwrite) as draft, writing.Sink(draft) as sink:
        read = reading.reader_of(source)
        try:
            for block, share in read(source):
                rows = _FileBlock(block, labels)
                names = rows.data.column_names
                kept = [x for name in keep for x in ([name] if name in names else name.split(","))]
                table, _ = pipeline.predict(rows, key, with_log_prob, kept, done, past)
                watch.see(block, rows.numbers())
                sink.write(table)
                done += rows.size
                on_progress(share)
            watch.finish()
        except (ValueError, pa.ArrowException) as error:
            is_placed = str(error).startswith(("line ", "row "))
            raise ValueError(f"{source}{',' if is_placed else ':'} {error}") from error
    return {"rows": done, "columns": table.column_names, "guarded_cells": sink.guarded}


class _FileBlock(containers.Table):
    """A block of a file. Its cells stay as they are, apart from those that are read as features."""

    def __init__(self, block: Block, labels: Mapping[str, Sequence[str]]) -> None:
        super().__init__(block.named)
        self._block, self._parts = block, dict[str, dict[int, np.ndarray]]()
        names = tuple(name for name, _ in self.fields)
        self._labels = {_header(name, names): own for name, own in labels.items()}

    def place(self, row: int) -> str:
        return self._block.place(row)

    def numbers(self) -> dict[str, np.ndarray]:
        """The columns that were read whole, as quantities."""
        columns = {name: np.concatenate(list(x.values())) for name, x in self._parts.items()}
        return {name: x for name, x in columns.items() if len(x) == self.size}

    def read(self, name: str, column: Cells, rows: slice) -> np.ndarray:
        values = cells.as_arrow(column[rows])
        try:
            if name in self._labels:
                text = values.cast(pa.large_string())
                return choices.encode(features.describe(name), text, self._labels[name])
            array = features.read(name, values, self._block.notation)
        except RowError as error:
            totals.explain(self._block, rows.start + error.row)
            if name in self._labels or not (arrow.is_text(values) and choices.are_choices(values)):
                raise
            remedy = f"If it holds choices, give them in the policy's order: --labels {name}=a,b,c."
            raise RowError(error.row, f"{error.cause} {remedy}") from None
        self._parts.setdefault(name, {})[rows.start] = array
        return array


def _header(name: str, names: tuple[str, ...]) -> str:
    if (found := headers.find(name, names)) is None or found.shape:
        raise headers.missing(name, names)
    return found.headers[0]
