"""Reads logs from files, and checks each file by itself if joining them lost what they said."""

import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp

from jaxrl._core.types import Json, StrPath
from jaxrl.batch import SampleBatch
from jaxrl.batch.conversion import LeftOutColumns
from jaxrl.batch.episodes import MissingColumn
from jaxrl.logs.chunks import LogError
from jaxrl.logs.reading import find_logs, read_batch
from jaxrl.multi_agent.batch import by_policy
from jaxrl.ope import episodes
from jaxrl.ope.base import Batch
from jaxrl.ope.comparison import alignment

Columns = Mapping[str, Json]
Labels = Mapping[str, Sequence[str]]

NO_OBSERVATIONS = "The logs have no column obs, and no candidate looks at one."
_ONE_STEP = "Nothing in the logs marks episodes, so each row was taken as one decision by itself."
_SEQUENTIAL = re.compile(
    r"(?<![a-z])(eps?|epis|traj|rollout|step|done|termin|trunc|next|new.?obs|is.?(first|last))",
    re.IGNORECASE,
)


class Needs(NamedTuple):
    """What the candidates ask of the logs."""

    observations: bool  # whether any looks at them
    labels: bool  # whether any knows words only by their numbers
    horizon: int | None


class _Read(NamedTuple):
    logs: Batch
    notes: list[str]
    left_out: set[str]


def read(
    source: Batch | StrPath,
    columns: Columns,
    labels: Labels,
    needs: Needs,
    check: Callable[[Path, Batch], None],
) -> tuple[Batch, list[str]]:
    """The logs, and notes on how they were read."""
    if not isinstance(source, str | os.PathLike):
        if columns or labels:
            raise ValueError("columns and labels say how to read a file, and the logs are a batch.")
        return _complete(source, needs)
    logs, notes, left_out = _read(source, columns, labels, needs)
    has_lost = not left_out.isdisjoint(alignment.COLUMNS)
    for path in find_logs(Path(source).expanduser()) if has_lost else ():
        part, _, left_out = _read(path, columns, labels, needs)
        if not left_out.isdisjoint(alignment.COLUMNS):
            raise ValueError(
                f"Only some rows of {path} say how long their actions last, or in what units they "
                "are. Put the others in a file of their own."
            )
        check(path, part)
    return logs, notes


def _complete(logs: Batch, needs: Needs) -> tuple[Batch, list[str]]:
    notes = _numbering(logs, {}) if needs.observations else []
    if isinstance(logs, SampleBatch):
        if "obs" not in logs and not needs.observations:
            logs, notes = logs.replace(obs=jnp.zeros(logs.shape)), [NO_OBSERVATIONS]
        if not episodes.are_marked(logs) and _may_be_one_step(set(logs.keys()), needs):
            return logs.replace(terminateds=jnp.ones(logs.count, bool)), [_ONE_STEP, *notes]
    return logs, notes


def _read(path: StrPath, columns: Columns, labels: Labels, needs: Needs) -> _Read:
    """A table may lack observations that nothing looks at, and the marks of one-step episodes."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            logs = read_batch(path, columns, labels=labels)
    except LogError as error:
        missing = error.__cause__.name if isinstance(error.__cause__, MissingColumn) else None
        if missing == "obs" and not needs.observations and "obs" not in columns:
            found = _read(path, {**columns, "obs": 0}, labels, needs)
            return found._replace(notes=[*found.notes, NO_OBSERVATIONS])
        if missing != "terminateds" or missing in columns:
            raise
        found = _read(path, {"t": None, **columns, "terminateds": True}, labels, needs)
        kept = (name for x in by_policy(found.logs).values() for name in x.keys())  # noqa: SIM118
        if not _may_be_one_step(
            {*kept, *found.left_out} - {"eps_id", "terminateds", "truncateds"}, needs
        ):
            raise LogError(f"{error} If each row is an episode, give a horizon of 1.") from None
        return found._replace(notes=[_ONE_STEP, *found.notes])
    for cell, words in _unordered(logs, labels) if needs.labels else ():
        raise ValueError(
            f"In the logs, {cell} holds words, and the policies know only numbers. List the "
            f"words for 0, 1 and so on, as in --labels {cell}={','.join(words[:10])}, or "
            f"labels={ ({cell: list(words[:10])}) } in Python."
        )
    notes = [x.message for x in caught if isinstance(x.message, UserWarning)]
    left_out = {name for x in notes if isinstance(x, LeftOutColumns) for name in x.columns}
    numbering = _numbering(logs, labels) if needs.observations else []
    return _Read(logs, [*map(str, notes), *numbering], left_out)


def _may_be_one_step(headers: set[str], needs: Needs) -> bool:
    """Not if a column that is none of jaxrl's looks as if it told of episodes."""
    if needs.horizon is not None:
        return needs.horizon == 1
    return not any(map(_SEQUENTIAL.search, headers))


def _unordered(logs: Batch, labels: Labels) -> list[tuple[str, Sequence[str]]]:
    """The columns of words whose order was not given."""
    pairs = (pair for batch in by_policy(logs).values() for pair in batch.labels.items())
    return [(cell, words) for cell, words in pairs if list(words) not in map(list, labels.values())]


def _numbering(logs: Batch, labels: Labels) -> list[str]:
    return [
        f"{cell} was numbered in the order {', '.join(words[:20])}{', ...' * (len(words) > 20)}."
        for cell, words in _unordered(logs, labels)
    ]
