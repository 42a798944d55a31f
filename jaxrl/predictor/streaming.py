"""Predicts from one file into another."""

from __future__ import annotations

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import pyarrow as pa

from jaxrl.io import files
from jaxrl.predictor import sinks, sources, stacking
from jaxrl.predictor.predictor import RLPredictor


def predict(
    predictor: RLPredictor,
    source: Path,
    out: Path,
    key: jax.Array | None,
    with_log_prob: bool,
    keep: Sequence[str],
    on_progress: Callable[[float], None],
) -> dict[str, Any]:
    """Writes `out` whole or not at all, and returns a summary of it."""
    read, done = sources.reader_of(source), 0
    history = stacking.History()
    sinks.Sink.check(out)
    with files.drafting(out) as draft, sinks.Sink(draft) as sink:
        try:
            for rows, share in read(source):
                headers = rows.data.column_names
                kept = [
                    x for name in keep for x in ([name] if name in headers else name.split(","))
                ]
                table = predictor._predict(rows, key, with_log_prob, kept, done, history)
                sink.write(table)
                done += rows.size
                on_progress(share)
        except (ValueError, csv.Error, pa.ArrowException) as error:
            is_placed = str(error).startswith(("line ", "row "))
            raise ValueError(f"{source}{',' if is_placed else ':'} {error}") from error
    summary = {"rows": done, "columns": table.column_names, "guarded_cells": sink.guarded}
    return summary | {"action_repeat": predictor.action_repeat}
