"""Decides, on the host, which rows belong to one episode, and gives each episode its own id."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl.batch import schema

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, for Fibonacci hashing


class Piece(NamedTuple):
    """A table of one policy's rows. `part` is the number of the file or batch that held it."""

    part: int
    policy: str | None
    columns: Mapping[str, Any]
    size: int


@dataclasses.dataclass(frozen=True)
class Index:
    """Where each row of some pieces, laid end to end, belongs. All arrays have shape [rows].

    Attributes:
      ids: an int32 that no other episode has. It is the logged one where possible.
      t: the logged step, or else a count from 0.
      agents: a number for each agent of each policy.
      parts: the piece's part.
      ended: whether the row ends its agent's episode.
      reused: whether an earlier episode had the same logged id.
    """

    ids: np.ndarray
    t: np.ndarray
    agents: np.ndarray
    parts: np.ndarray
    ended: np.ndarray
    reused: np.ndarray

    @classmethod
    def of(cls, pieces: Sequence[Piece]) -> Self:
        """Rows that share an id are one episode, unless a later part starts that id again."""

        def each(values: Sequence[Any]) -> np.ndarray:
            return np.repeat(values, [piece.size for piece in pieces])

        def column(name: str) -> np.ndarray:
            return np.concatenate([p.columns.get(name, np.zeros(p.size, int)) for p in pieces])

        policies = list(dict.fromkeys(piece.policy for piece in pieces))
        owners = each([policies.index(piece.policy) for piece in pieces])
        agents = column("agent_index") * len(policies) + owners
        parts, t = each([piece.part for piece in pieces]), column("t")
        ended = np.concatenate([_ended(piece.columns, piece.size) for piece in pieces])
        named, timed = (each([x in piece.columns for piece in pieces]) for x in ("eps_id", "t"))
        first = changes(parts, owners) | np.roll(ended, 1) | timed & (t <= np.roll(t, 1))
        counts = np.split(np.cumsum(first) - 1, np.cumsum([piece.size for piece in pieces]))
        labels = [p.columns.get("eps_id", own) for p, own in zip(pieces, counts, strict=False)]
        codes, preferred = _encode(np.concatenate(labels))

        rounds = np.zeros(len(t), int)
        if (rows := _group(named & timed, codes, agents, parts)).size:
            rounds[rows] = _rounds_by_time(codes[rows], agents[rows], parts[rows], t[rows])
        if (rows := _group(named & ~timed, codes, agents, parts)).size:
            rounds[rows] = _rounds_by_ends(codes[rows], agents[rows], parts[rows], ended, rows)
        origins = np.where(named, timed, 2)
        ids = _distinct(preferred, codes, origins, rounds)

        rows = _group(~timed, ids, agents)
        t[rows] = _running_count(np.ones(len(rows), int), changes(ids[rows], agents[rows])) - 1
        return cls(ids, t, agents, parts, ended, rounds > 0)


def check_marked(columns: Mapping[str, Any]) -> None:
    """Raises unless a table's columns show its episodes."""
    if not {"eps_id", "t", *schema.ENDS} & columns.keys():
        raise ValueError(
            "Nothing says where episodes end. That takes one of the columns "
            f"eps_id, t, {', '.join(schema.ENDS)}."
        )


def label(columns: Mapping[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    """`eps_id` on one axis or, without it, a number for each episode that other columns show."""
    if "eps_id" in columns:
        return np.ravel(columns["eps_id"])
    if len(shape) == 1:
        check_marked(columns)
    size = int(np.prod(shape))
    first = np.roll(_ended(columns, size), 1) | (np.arange(size) % max(shape[-1], 1) == 0)
    if "t" in columns:
        first[1:] |= np.diff(np.ravel(columns["t"])) <= 0
    return np.cumsum(first) - 1


def as_int32(labels: np.ndarray) -> np.ndarray:
    """Ids that are equal where `labels`, which may be text or large numbers, are."""
    codes, preferred = _encode(labels)
    return _distinct(preferred, codes)


def by_first_row(*keys: np.ndarray) -> np.ndarray:
    """Numbers the combinations of `keys` from 0, in the order in which they first appear."""
    order = np.lexsort(keys)
    first = changes(*(key[order] for key in keys))
    numbers = np.empty_like(order)
    numbers[order] = np.argsort(np.argsort(order[first]))[np.cumsum(first) - 1]
    return numbers


def changes(*keys: np.ndarray) -> np.ndarray:
    """Whether each row is the first, or differs from the one before in any of `keys`."""
    first = np.ones(len(keys[0]), bool)
    first[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return first


def _rounds_by_time(
    ids: np.ndarray, agents: np.ndarray, parts: np.ndarray, t: np.ndarray
) -> np.ndarray:
    """How often each row's id has started again: in a later part, from its earliest step."""
    first, entering = changes(ids, agents), changes(ids, agents, parts)
    opens = entering & (_spread(np.minimum, t, entering) == _spread(np.minimum, t, first))
    rounds = np.maximum(_running_count(opens, first) - 1, 0)
    # An agent that only the later episode has belongs with that episode's other agents.
    order = np.lexsort((parts, ids))
    rounds[order] = _spread(np.maximum, rounds[order], changes(ids[order], parts[order]))
    return rounds


def _rounds_by_ends(
    ids: np.ndarray, agents: np.ndarray, parts: np.ndarray, ended: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The same without `t`: an id starts again after its end, and so do the others of its part."""
    first = changes(ids, agents)
    entering, after_end = changes(parts) & ~first, np.roll(ended[rows], 1) & ~first
    again = after_end | entering & np.isin(parts, parts[entering & after_end])
    marks_ends = np.isin(np.roll(parts, 1), parts[ended[rows]])
    doubtful = np.zeros(len(ended), bool)
    doubtful[rows] = entering & ~again & ~marks_ends & (rows != np.roll(rows, 1) + 1)
    schema.refuse(
        doubtful,
        lambda _: (
            "Its eps_id is in an earlier file or batch too, where no episode ends, so nothing says "
            "whether it goes on here. Add a column t or terminateds, or make the ids distinct."
        ),
    )
    return _running_count(again, first)


def _encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An integer for each label, and the int32 that it should get: itself, or else a hash.

    A hash is the same in every file, so an episode that was read in parts can be joined later.
    """
    if labels.dtype != object:
        codes = labels.astype(np.int64)
        hashes = (codes.view(np.uint64) * _GOLDEN >> 33).astype(np.int64)
        return codes, np.where(codes == codes.astype(np.int32), codes, hashes).astype(np.int32)
    seen: dict[str, int] = {}
    codes = np.array([seen.setdefault(str(text), len(seen)) for text in labels], int)
    hashes = np.array([zlib.crc32(text.encode()) & schema.ID_MASK for text in seen], np.int32)
    return codes, hashes[codes]


def _distinct(ids: np.ndarray, *tags: np.ndarray) -> np.ndarray:
    """`ids`, except that of the rows with one id, those with other `tags` get unused ones."""
    order = np.lexsort((*tags, ids))
    first = changes(*(key[order] for key in (ids, *tags)))
    chosen = ids[order][first]
    taken = ~changes(chosen)
    chosen[taken] = np.setdiff1d(np.arange(len(chosen)), chosen)[: taken.sum()]
    result = np.empty_like(ids)
    result[order] = chosen[np.cumsum(first) - 1]
    return result


def _ended(columns: Mapping[str, Any], size: int) -> np.ndarray:
    flags = [np.ravel(columns[name]) != 0 for name in schema.ENDS if name in columns]
    return np.logical_or.reduce([np.zeros(size, bool), *flags])


def _group(chosen: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """The numbers of the `chosen` rows, sorted by `keys` and otherwise in order."""
    (rows,) = np.nonzero(chosen)
    return rows[np.lexsort([key[rows] for key in reversed(keys)])]


def _spread(reduction: np.ufunc, values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """For each row, the reduction of `values` over its run. A run begins where `first` holds."""
    return reduction.reduceat(values, np.flatnonzero(first))[np.cumsum(first) - 1]


def _running_count(flags: np.ndarray, first: np.ndarray) -> np.ndarray:
    total = np.cumsum(flags)
    return total - (total - flags)[first][np.cumsum(first) - 1]
