"""Decides, on the host, which rows belong to one episode, and gives each episode its own id."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from jaxrl._core.types import Array, Cells, PyTree
from jaxrl.batch import rounds, runs, schema
from jaxrl.batch.continuity import Chain
from jaxrl.batch.runs import changes

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, for Fibonacci hashing


class Piece(NamedTuple):
    """A table of one policy's rows. `part` is the number of the file or batch that held it."""

    part: int
    policy: str | None
    columns: Mapping[str, PyTree]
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
    def of(cls, pieces: Sequence[Piece], splits_overlaps: bool = False) -> Self:
        """Rows that share an id are one episode, unless a later part cannot continue it.

        Steps that overlap an earlier part's, without starting again, keep their id for the caller
        to refuse, unless `splits_overlaps`.
        """
        rows = _rows(pieces)
        named, timed = (_each(pieces, [x in p.columns for p in pieces]) for x in ("eps_id", "t"))
        counts = rounds.by_time(rows, named & timed, splits_overlaps)
        counts += rounds.by_ends(rows, named & ~timed)
        ids, origins = rows.ids, np.where(named, timed, np.int8(2))
        if counts.any() or changes(origins)[1:].any():
            ids = _distinct(ids, origins, counts)

        if (order := runs.grouped(~timed, ids, rows.agents)).size:
            first = changes(ids[order], rows.agents[order])
            rows.t[order] = runs.running_count(np.ones(len(order), bool), first) - 1
        return cls(ids, rows.t, rows.agents, rows.parts, rows.ended, counts > 0)


class MissingColumn(ValueError):
    """A table lacks the column `name`, and anything that could stand in for it."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def check_marked(columns: Mapping[str, PyTree]) -> None:
    """Raises unless a table's columns show its episodes."""
    if not {"eps_id", "t", *schema.ENDS} & columns.keys():
        raise MissingColumn(
            "terminateds",
            "Nothing says where episodes end. That takes one of the columns "
            f"eps_id, t, {', '.join(schema.ENDS)}.",
        )


def label(columns: Mapping[str, PyTree], shape: tuple[int, ...]) -> np.ndarray:
    """`eps_id` on one axis or, without it, a number for each episode that other columns show."""
    if "eps_id" in columns:
        return np.ravel(columns["eps_id"])
    if len(shape) == 1:
        check_marked(columns)
    return np.cumsum(starts(columns, shape, np)) - 1


def starts(columns: Mapping[str, PyTree], shape: tuple[int, ...], xp: ModuleType) -> Array:
    """Whether each flattened row starts an episode, going by all but `eps_id`. `xp` is a NumPy."""
    first = np.arange(int(np.prod(shape))) % max(shape[-1], 1) == 0
    for name in columns.keys() & schema.ENDS:
        first = first | xp.roll(xp.ravel(columns[name]) != 0, 1)
    if "t" in columns:
        first = first | (xp.ravel(columns["t"]) <= xp.roll(xp.ravel(columns["t"]), 1))
    return first


def ended(columns: Mapping[str, PyTree], size: int) -> np.ndarray:
    flags = [np.ravel(columns[name]) != 0 for name in schema.ENDS if name in columns]
    return np.logical_or.reduce([np.zeros(size, bool), *flags])


def as_int32(labels: np.ndarray) -> np.ndarray:
    """Ids that are equal where `labels`, which may be text or large numbers, are.

    Each is its label or else a hash of it. That is the same in every file, so an episode that was
    read in parts can be joined later.
    """
    if labels.dtype != object and np.array_equal(narrow := labels.astype(np.int32), labels):
        return narrow
    labels = labels[first := changes(labels)]
    if labels.dtype == object:
        seen: dict[str, int] = {}
        codes = np.fromiter((seen.setdefault(str(text), len(seen)) for text in labels), np.int64)
        hashes = np.array([zlib.crc32(text.encode()) & schema.ID_MASK for text in seen], int)[codes]
    else:
        codes = labels.astype(np.int64)
        hashes = (codes.view(np.uint64) * _GOLDEN >> 33).astype(np.int64)
        hashes = np.where(codes == codes.astype(np.int32), codes, hashes)
    return runs.repeat(_distinct(hashes.astype(np.int32), codes), first)


def _rows(pieces: Sequence[Piece]) -> rounds.EpisodeColumns:
    def column(name: str) -> np.ndarray:
        arrays = [p.columns.get(name, np.zeros(p.size, np.int32)) for p in pieces]
        return np.concatenate(arrays, dtype=np.int32, casting="unsafe")

    policies = list(dict.fromkeys(piece.policy for piece in pieces))
    agents = _each(pieces, np.array([policies.index(p.policy) for p in pieces], np.int16))
    if any("agent_index" in piece.columns for piece in pieces):
        agents = column("agent_index").astype(int) * len(policies) + agents
    parts, t = _each(pieces, np.array([piece.part for piece in pieces], np.int32)), column("t")
    ends = np.concatenate([ended(piece.columns, piece.size) for piece in pieces])
    can_end = _each(pieces, [bool(piece.columns.keys() & schema.ENDS) for piece in pieces])
    timed = _each(pieces, ["t" in piece.columns for piece in pieces])

    labels: list[PyTree] = [piece.columns.get("eps_id") for piece in pieces]
    if any(own is None for own in labels):
        owners = _each(pieces, [policies.index(piece.policy) for piece in pieces])
        first = changes(parts, owners) | np.roll(ends, 1) | timed & (t <= np.roll(t, 1))
        counts = np.split(np.cumsum(first) - 1, np.cumsum([piece.size for piece in pieces]))
        labels = [count if own is None else own for own, count in zip(labels, counts, strict=False)]
    ids = as_int32(np.concatenate(labels))

    def chain() -> Chain:
        follows = ~changes(ids, agents, parts) & ~np.roll(ends, 1)
        follows &= ~timed | (t == np.roll(t, 1) + 1)
        sizes = [piece.size for piece in pieces]
        return Chain([piece.columns for piece in pieces], sizes, np.flatnonzero(follows) - 1)

    return rounds.EpisodeColumns(ids, agents, parts, t, ends, can_end, chain)


def _each(pieces: Sequence[Piece], values: Cells) -> np.ndarray:
    """A value of each piece, for each of its rows."""
    return np.repeat(values, [piece.size for piece in pieces])


def _distinct(ids: np.ndarray, *tags: np.ndarray) -> np.ndarray:
    """`ids`, except that of the rows with one id, those with other `tags` get unused ones."""
    is_new = changes(ids, *tags)
    ids, tags = ids[is_new], tuple(tag[is_new] for tag in tags)
    order = np.lexsort((*tags, ids))
    first = changes(*(key[order] for key in (ids, *tags)))
    chosen = ids[order][first]
    taken = ~changes(chosen)
    chosen[taken] = np.setdiff1d(np.arange(len(chosen)), chosen)[: taken.sum()]
    result = np.empty_like(ids)
    result[order] = runs.repeat(chosen, first)
    return runs.repeat(result, is_new)
