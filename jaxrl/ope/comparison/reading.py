"""Reads logs from files, and checks each file by itself if joining them lost what they said."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxrl._core.types import Json, StrPath
from jaxrl.batch.conversion import LeftOutColumns
from jaxrl.logs.reading import find_logs, read_batch
from jaxrl.multi_agent.batch import by_policy
from jaxrl.ope.base import Batch
from jaxrl.ope.comparison import alignment

Columns = Mapping[str, Json]
Labels = Mapping[str, Sequence[str]]


def read(
    source: Batch | StrPath, columns: Columns, labels: Labels, check: Callable[[Path, Batch], None]
) -> tuple[Batch, list[str]]:
    """The logs, and notes on how they were read."""
    if not isinstance(source, str | os.PathLike):
        if columns or labels:
            raise ValueError("columns and labels say how to read a file, and the logs are a batch.")
        return source, [f"{k} was numbered in the order {', '.join(x)}." for k, x in _words(source)]
    logs, notes, has_lost = _read(source, columns, labels)
    for path in find_logs(Path(source).expanduser()) if has_lost else ():
        part, _, has_lost = _read(path, columns, labels)
        if has_lost:
            raise ValueError(
                f"Only some rows of {path} say how long their actions last, or in what units they "
                "are. Put the others in a file of their own."
            )
        check(path, part)
    return logs, notes


def _read(path: StrPath, columns: Columns, labels: Labels) -> tuple[Batch, list[str], bool]:
    """Also whether only some rows said how their actions reached the task."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        logs = read_batch(path, columns, labels=labels)
    for cell, words in _words(logs):
        if list(words) not in map(list, labels.values()):
            raise ValueError(
                f"In the logs, {cell} holds words, and the policies know only numbers. List the "
                f"words for 0, 1 and so on, as in --labels {cell}={','.join(words[:10])}, or "
                f"labels={ ({cell: list(words[:10])}) } in Python."
            )
    notes = [x.message for x in caught if isinstance(x.message, UserWarning)]
    lost = {name for x in notes if isinstance(x, LeftOutColumns) for name in x.columns}
    return logs, list(map(str, notes)), not lost.isdisjoint(alignment.COLUMNS)


def _words(logs: Batch) -> list[tuple[str, Sequence[str]]]:
    return [pair for batch in by_policy(logs).values() for pair in batch.labels.items()]
