"""RLlib's JSON files, which hold a record on each line."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import jax
import numpy as np

from jaxrl._core.types import Json, PyTree
from jaxrl.batch import episodes, runs
from jaxrl.logs import chunks, packed, records, tuples
from jaxrl.logs.chunks import Chunk, Source, located

_LONGEST_NUMBER = 32  # characters, with its share of the punctuation
_USUAL_ROWS = 1000


def read(stream: IO[bytes], name: str, source: Source) -> Iterator[Chunk]:
    yield from records.read(_records(stream, name), name, source)


def write(path: Path, tables: Sequence[Chunk]) -> None:
    """Lines hold whole episodes where they fit, which RLlib's estimators rely on."""
    if any(table.labels for table in tables):
        raise ValueError(
            "RLlib's JSON has no place for the batch's labels. Write Parquet or, for the numbers "
            "alone, SampleBatch(dict(batch))."
        )
    total = sum(table.env_steps for table in tables)
    with path.open("w", encoding="utf-8") as file:
        lines = list(itertools.zip_longest(*map(_cut, tables), fillvalue=slice(0)))
        counts = np.diff(np.arange(len(lines) + 1) * total // len(lines))
        for parts, count in zip(lines, counts.tolist(), strict=True):
            batches = {
                table.policy: _as_json(table.columns, rows)
                for table, rows in zip(tables, parts, strict=True)
                if rows.stop
            }
            multi = {"type": "MultiAgentBatch", "count": count, "policy_batches": batches}
            record = {"type": "SampleBatch", **batches[None]} if None in batches else multi
            if len(line := json.dumps(record)) >= chunks.LONGEST_LINE:
                raise ValueError("These rows are too large for lines of JSON. Write Parquet.")
            print(line, file=file)


def _records(stream: IO[bytes], name: str) -> Iterator[records.Record]:
    for number, line in enumerate(iter(lambda: stream.readline(chunks.LONGEST_LINE + 1), b""), 1):
        with located(where := f"{name}, line {number}"):
            if len(line) > chunks.LONGEST_LINE:
                raise ValueError(f"It is longer than {chunks.LONGEST_LINE:,} bytes, the limit.")
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            try:
                record = json.loads(text)
            except (json.JSONDecodeError, RecursionError) as error:
                cause = str(error).replace("line 1 ", "")
                raise ValueError(f"It is not a whole JSON object on one line: {cause}.") from None
            is_array = isinstance(record, list) and all(isinstance(x, dict) for x in record)
            if not isinstance(record, dict) and not is_array:
                raise ValueError(f"It holds a {type(record).__name__}, and not one JSON object.")
        if is_array:  # as pandas writes records
            yield from ((f"{where}, item {i}", item) for i, item in enumerate(record, 1))
        else:
            yield where, record


def _cut(table: Chunk) -> Iterator[slice]:
    width = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(table.columns))
    most = max(1, chunks.LONGEST_LINE // (8 * _LONGEST_NUMBER * width))
    ids = episodes.label(table.columns, (table.size,))
    edges, start = np.append(np.flatnonzero(runs.changes(ids)), table.size), 0
    while start < table.size:
        edge = edges[np.searchsorted(edges, min(start + _USUAL_ROWS, table.size))]
        yield slice(start, start := min(int(edge), start + most))


def _as_json(columns: dict[str, PyTree], rows: slice) -> dict[str, Json]:
    """Lists where they are enough, and otherwise compressed columns.

    RLlib makes no arrays of the lists in an object, and as many actions as each has numbers would
    look like the parts of a tuple.
    """
    result = {}
    for name, column in columns.items():
        part = jax.tree.map(lambda x: np.array(x[rows]), column)
        is_plain = not isinstance(part, dict)
        if is_plain and name == "actions" and len(part) > 1:
            is_plain = len(part) not in part.shape[1:]
        result[name] = part.tolist() if is_plain else packed.pack(tuples.restore(part))
    return result
