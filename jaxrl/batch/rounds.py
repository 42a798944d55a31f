"""Tells apart the episodes of separate collections that have one id. Each is a round of that id."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jaxrl.batch import runs
from jaxrl.batch.continuity import Chain
from jaxrl.batch.runs import changes
from jaxrl.tables.errors import RowError, refuse


@dataclasses.dataclass(frozen=True)
class EpisodeColumns:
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


def by_time(table: EpisodeColumns, chosen: np.ndarray, splits_overlaps: bool) -> np.ndarray:
    """The round of each `chosen` row, which has a `t`, and 0 for the others.

    An id starts again in a later part that has its earliest step. Other parts continue its latest
    round if they can. One that overlaps every round is a new one if `splits_overlaps`.
    """
    rounds = np.zeros(len(chosen), np.int32)
    if not (rows := runs.grouped(chosen & _is_shared(table), table.ids, table.agents)).size:
        return rounds
    ids, agents, parts, t = (x[rows] for x in (table.ids, table.agents, table.parts, table.t))
    first, entering = changes(ids, agents), changes(ids, agents, parts)
    earliest = runs.spread(np.minimum, t, entering) == runs.spread(np.minimum, t, first)
    counts = np.maximum(runs.running_count(entering & earliest, first) - 1, 0)
    # An agent that only the later episode has belongs with that episode's other agents.
    order = np.lexsort((parts, ids))
    rounds[rows[order]] = runs.spread(np.maximum, counts[order], changes(ids[order], parts[order]))

    rows = rows[order][np.isin(ids[order], _contradicted(table, rows, rounds))]
    for own in np.split(rows, np.flatnonzero(changes(table.ids[rows])))[1:]:
        rounds[own] = _match(table, own, splits_overlaps)
    return rounds


def by_ends(table: EpisodeColumns, chosen: np.ndarray) -> np.ndarray:
    """The same without `t`: an id starts again after its end, and so do the others of its part."""
    rounds = np.zeros(len(chosen), np.int32)
    if not (rows := runs.grouped(chosen, table.ids, table.agents)).size:
        return rounds
    parts, first = table.parts[rows], changes(table.ids[rows], table.agents[rows])
    entering, again = changes(parts) & ~first, np.roll(table.ended[rows], 1) & ~first
    if entering.any():
        after, before = rows[entering], np.roll(rows, 1)[entering]
        links = np.where(table.ended[before], -1, table.chain.links(before, after))
        is_new = np.isin(parts[entering], parts[entering][links < 0]) & (links <= 0)
        is_clear = is_new | (links > 0) | np.isin(table.parts[before], table.parts[table.ended])
        doubtful = np.zeros(len(chosen), bool)
        doubtful[after] = ~is_clear & ~_runs_on(table, before, after)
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


def _is_shared(table: EpisodeColumns) -> np.ndarray:
    """Whether each row's id is in several parts."""
    if not table.parts.size or table.parts[0] == table.parts[-1]:
        return np.zeros(len(table.ids), bool)
    first = changes(table.ids, table.parts)
    ids, parts = table.ids[first], table.parts[first]
    order = np.argsort(ids, kind="stable")
    shared = ids[order][changes(parts[order]) & ~changes(ids[order])]
    return runs.repeat(np.isin(ids, shared), first)


def _runs_on(table: EpisodeColumns, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Whether an id runs from one part's last row into the next one's first, and that tells.

    It does not if no column marks ends and each part may be one episode, always with that id.
    """
    starts = np.flatnonzero(changes(table.parts))
    is_only_id = np.minimum.reduceat(table.ids, starts) == np.maximum.reduceat(table.ids, starts)
    mixed = runs.repeat(~is_only_id, changes(table.parts))
    tells = table.can_end[before] | np.isin(table.ids[after], table.ids[mixed])
    return (after == before + 1) & tells


def _contradicted(table: EpisodeColumns, rows: np.ndarray, rounds: np.ndarray) -> np.ndarray:
    """The ids in which a round has neighbouring rows, from two parts, that cannot be so."""
    rows = rows[np.lexsort([x[rows] for x in (table.t, table.agents, rounds, table.ids)])]
    is_seam = ~changes(*(x[rows] for x in (table.ids, rounds, table.agents)))
    is_seam &= changes(table.parts[rows])
    before, after = np.roll(rows, 1)[is_seam], rows[is_seam]
    advance = table.t[after] - table.t[before]
    is_broken = (advance == 0) | table.ended[before]
    if (is_next := advance == 1).any():
        is_broken[is_next] |= table.chain.links(before[is_next], after[is_next]) < 0
    return table.ids[after[is_broken]]


_Episode = dict[tuple[int, int], int]
"""For an agent and a step, the row."""


def _match(table: EpisodeColumns, rows: np.ndarray, splits_overlaps: bool) -> np.ndarray:
    """The rounds of one id's `rows`, which are sorted by part. Each part joins one that it fits."""
    episodes: list[_Episode] = []
    rounds = []
    for own in np.split(rows, np.flatnonzero(changes(table.parts[rows])))[1:]:
        keys = zip(table.agents[own].tolist(), table.t[own].tolist(), strict=True)
        part = dict(zip(keys, own.tolist(), strict=True))
        fits = [_fit(table, episode, part) for episode in episodes]
        best = max(fits, default=_UNRELATED)
        # Rows that were drawn at random repeat steps too, and either episode will do for them.
        is_drawn = splits_overlaps and not _is_stretch(table, own)
        if best == _ADJACENT and fits.count(best) > 1 and not is_drawn:
            raise RowError(
                int(own[0]),
                "Earlier files or batches have several unfinished episodes with its eps_id, and "
                "nothing says which goes on here. Join each collection's own parts first.",
            )
        is_restart = not episodes or min(t for _, t in part) <= min(t for _, t in episodes[-1])
        if best >= _DISTANT:
            number = len(fits) - 1 - fits[::-1].index(best)
        elif best == _UNRELATED or is_restart or splits_overlaps:
            number, episodes = len(episodes), [*episodes, {}]
        else:  # for the caller to refuse, as it may be a copy
            number = len(episodes) - 1
        episodes[number] |= part
        rounds += [number] * len(own)
    return np.array(rounds)


def _is_stretch(table: EpisodeColumns, rows: np.ndarray) -> bool:
    """Whether these are several steps of each agent, in order and with none missing."""
    advances = np.diff(table.t[rows])[np.diff(table.agents[rows]) == 0]
    return bool(advances.size and (advances == 1).all() and (np.diff(rows) == 1).any())


_CLASHING, _UNRELATED, _DISTANT, _ADJACENT, _LINKED = range(5)


def _fit(table: EpisodeColumns, episode: _Episode, part: _Episode) -> int:
    """How well the steps of `part` fit among those of `episode`."""
    if episode.keys() & part.keys():
        return _CLASHING
    both = episode | part
    rows = np.array([both[key] for key in sorted(both)])
    is_new = np.array([key in part for key in sorted(both)])
    is_seam = ~changes(table.agents[rows]) & changes(is_new)
    before, after = np.roll(rows, 1)[is_seam], rows[is_seam]
    if table.ended[before].any():
        return _CLASHING
    is_next = table.t[after] == table.t[before] + 1
    links = table.chain.links(before[is_next], after[is_next])
    if (links < 0).any():
        return _UNRELATED
    return _LINKED if links.any() else _ADJACENT if is_next.any() else _DISTANT
