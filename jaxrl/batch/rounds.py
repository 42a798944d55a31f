"""Tells apart the episodes of separate collections that have one id. Each is a round of that id."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jaxrl.batch import runs
from jaxrl.batch.continuity import Chain
from jaxrl.batch.runs import changes
from jaxrl.tables.errors import RowError, refuse


@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows of some files or batches, end to end. All arrays have shape [rows].

    Attributes:
      parts: the number of the row's file or batch.
      ended: whether the row ends its agent's episode.
      can_end: whether its part has a column that would say so.
    """

    ids: np.ndarray
    agents: np.ndarray
    parts: np.ndarray
    t: np.ndarray
    ended: np.ndarray
    can_end: np.ndarray
    make_chain: Callable[[], Chain]

    @functools.cached_property
    def chain(self) -> Chain:
        return self.make_chain()


def by_time(every: Rows, chosen: np.ndarray, splits_overlaps: bool) -> np.ndarray:
    """The round of each `chosen` row, which has a `t`, and 0 for the others.

    An id starts again in a later part that has its earliest step. Other parts continue its latest
    round if they can. One that overlaps every round is a new one if `splits_overlaps`.
    """
    rounds = np.zeros(len(chosen), np.int32)
    if not (rows := runs.grouped(chosen & _is_shared(every), every.ids, every.agents)).size:
        return rounds
    ids, agents, parts, t = (x[rows] for x in (every.ids, every.agents, every.parts, every.t))
    first, entering = changes(ids, agents), changes(ids, agents, parts)
    earliest = runs.spread(np.minimum, t, entering) == runs.spread(np.minimum, t, first)
    counts = np.maximum(runs.running_count(entering & earliest, first) - 1, 0)
    # An agent that only the later episode has belongs with that episode's other agents.
    order = np.lexsort((parts, ids))
    rounds[rows[order]] = runs.spread(np.maximum, counts[order], changes(ids[order], parts[order]))

    rows = rows[order][np.isin(ids[order], _contradicted(every, rows, rounds))]
    for own in np.split(rows, np.flatnonzero(changes(every.ids[rows])))[1:]:
        rounds[own] = _match(every, own, splits_overlaps)
    return rounds


def by_ends(every: Rows, chosen: np.ndarray) -> np.ndarray:
    """The same without `t`: an id starts again after its end, and so do the others of its part."""
    rounds = np.zeros(len(chosen), np.int32)
    if not (rows := runs.grouped(chosen, every.ids, every.agents)).size:
        return rounds
    parts, first = every.parts[rows], changes(every.ids[rows], every.agents[rows])
    entering, again = changes(parts) & ~first, np.roll(every.ended[rows], 1) & ~first
    if entering.any():
        after, before = rows[entering], np.roll(rows, 1)[entering]
        links = np.where(every.ended[before], -1, every.chain.links(before, after))
        is_new = np.isin(parts[entering], parts[entering][links < 0]) & (links <= 0)
        is_clear = is_new | (links > 0) | np.isin(every.parts[before], every.parts[every.ended])
        doubtful = np.zeros(len(chosen), bool)
        doubtful[after] = ~is_clear & ~_runs_on(every, before, after)
        refuse(
            doubtful,
            lambda _: (
                "Its eps_id is in an earlier file or batch too, where no episode ends, so nothing "
                "says whether it goes on here. Add a column t or terminateds, or make the ids "
                "distinct."
            ),
        )
        again[entering] = is_new
    rounds[rows] = runs.running_count(again, first)
    return rounds


def _is_shared(every: Rows) -> np.ndarray:
    """Whether each row's id is in several parts."""
    if not every.parts.size or every.parts[0] == every.parts[-1]:
        return np.zeros(len(every.ids), bool)
    first = changes(every.ids, every.parts)
    ids, parts = every.ids[first], every.parts[first]
    order = np.argsort(ids, kind="stable")
    shared = ids[order][changes(parts[order]) & ~changes(ids[order])]
    return runs.repeat(np.isin(ids, shared), first)


def _runs_on(every: Rows, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Whether an id runs from one part's last row into the next one's first, and that tells.

    It does not if no column marks ends and each part may be one episode, always with that id.
    """
    starts = np.flatnonzero(changes(every.parts))
    is_only_id = np.minimum.reduceat(every.ids, starts) == np.maximum.reduceat(every.ids, starts)
    mixed = runs.repeat(~is_only_id, changes(every.parts))
    tells = every.can_end[before] | np.isin(every.ids[after], every.ids[mixed])
    return (after == before + 1) & tells


def _contradicted(every: Rows, rows: np.ndarray, rounds: np.ndarray) -> np.ndarray:
    """The ids in which a round has neighbouring rows, from two parts, that cannot be so."""
    rows = rows[np.lexsort([x[rows] for x in (every.t, every.agents, rounds, every.ids)])]
    is_seam = ~changes(*(x[rows] for x in (every.ids, rounds, every.agents)))
    is_seam &= changes(every.parts[rows])
    before, after = np.roll(rows, 1)[is_seam], rows[is_seam]
    advance = every.t[after] - every.t[before]
    is_broken = (advance == 0) | every.ended[before]
    if (is_next := advance == 1).any():
        is_broken[is_next] |= every.chain.links(before[is_next], after[is_next]) < 0
    return every.ids[after[is_broken]]


_Episode = dict[tuple[int, int], int]
"""For an agent and a step, the row."""


def _match(every: Rows, rows: np.ndarray, splits_overlaps: bool) -> np.ndarray:
    """The rounds of one id's `rows`, which are sorted by part. Each part joins one that it fits."""
    episodes: list[_Episode] = []
    rounds = []
    for own in np.split(rows, np.flatnonzero(changes(every.parts[rows])))[1:]:
        keys = zip(every.agents[own].tolist(), every.t[own].tolist(), strict=True)
        part = dict(zip(keys, own.tolist(), strict=True))
        fits = [_fit(every, episode, part) for episode in episodes]
        best = max(fits, default=_APART)
        # Rows that were drawn at random repeat steps too, and either episode will do for them.
        is_drawn = splits_overlaps and not _is_stretch(every, own)
        if best == _ADJACENT and fits.count(best) > 1 and not is_drawn:
            raise RowError(
                int(own[0]),
                "Earlier files or batches have several unfinished episodes with its eps_id, and "
                "nothing says which goes on here. Join each collection's own parts first.",
            )
        is_restart = not episodes or min(t for _, t in part) <= min(t for _, t in episodes[-1])
        if best >= _DISTANT:
            number = len(fits) - 1 - fits[::-1].index(best)
        elif best == _APART or is_restart or splits_overlaps:
            number, episodes = len(episodes), [*episodes, {}]
        else:  # for the caller to refuse, as it may be a copy
            number = len(episodes) - 1
        episodes[number] |= part
        rounds += [number] * len(own)
    return np.array(rounds)


def _is_stretch(every: Rows, rows: np.ndarray) -> bool:
    """Whether these are several steps of each agent, in order and with none missing."""
    advances = np.diff(every.t[rows])[np.diff(every.agents[rows]) == 0]
    return bool(advances.size and (advances == 1).all() and (np.diff(rows) == 1).any())


_CLASHING, _APART, _DISTANT, _ADJACENT, _LINKED = range(5)


def _fit(every: Rows, episode: _Episode, part: _Episode) -> int:
    """How well the steps of `part` fit among those of `episode`."""
    if episode.keys() & part.keys():
        return _CLASHING
    both = episode | part
    rows = np.array([both[key] for key in sorted(both)])
    is_new = np.array([key in part for key in sorted(both)])
    is_seam = ~changes(every.agents[rows]) & changes(is_new)
    before, after = np.roll(rows, 1)[is_seam], rows[is_seam]
    if every.ended[before].any():
        return _CLASHING
    is_next = every.t[after] == every.t[before] + 1
    links = every.chain.links(before[is_next], after[is_next])
    if (links < 0).any():
        return _APART
    return _LINKED if links.any() else _ADJACENT if is_next.any() else _DISTANT
