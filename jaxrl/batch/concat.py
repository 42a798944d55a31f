"""Joins tables of columns without merging the episodes of separate collections."""

import functools
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core import trees
from jaxrl._core.types import PyTree
from jaxrl.batch import continuity, episodes, schema
from jaxrl.policies.layout import named_leaves

_SEEN = "obs", "new_obs"


def join(parts: Sequence[Mapping[str, dict[str, PyTree]]]) -> dict[str, dict[str, PyTree]]:
    """Each part has columns for some policies. The result has each policy's, end to end."""
    pieces = [
        episodes.Piece(number, policy, columns, len(jax.tree.leaves(columns)[0]))
        for number, part in enumerate(parts)
        for policy, columns in part.items()
        if columns
    ]
    firsts: dict[str | None, episodes.Piece] = {}
    for piece in pieces:
        _check_alike(firsts.setdefault(piece.policy, piece), piece)

    tables: dict[str, list[PyTree]] = {policy: [] for part in parts for policy in part}
    for piece, columns in zip(pieces, _with_distinct_ids(pieces), strict=True):
        tables[str(piece.policy)].append(columns)
    return {
        policy: jax.tree.map(lambda *x: jnp.concatenate(x), *own) if own else {}
        for policy, own in tables.items()
    }


def describe(columns: Mapping[str, PyTree]) -> dict[str, tuple[int, ...]]:
    """The shape of a row of each array, by name."""
    return {name: leaf.shape[1:] for name, leaf in named_leaves(columns).items()}


def difference(first: Mapping[str, PyTree], other: Mapping[str, PyTree]) -> str | None:
    """How the columns of `other` differ from those of `first`, if they do."""
    ours, theirs = describe(first), describe(other)
    for name in ours | theirs:
        if name not in theirs:
            return f"lacks {name}, unlike"
        if name not in ours:
            return f"has {name}, unlike"
        if ours[name] != theirs[name]:
            return f"has rows of {name} with the shape {theirs[name]}, and not {ours[name]} like"
    return None


def _check_alike(first: episodes.Piece, piece: episodes.Piece) -> None:
    if found := difference(first.columns, piece.columns):
        raise ValueError(f"Batch {piece.part} {found} batch {first.part}.")


def _with_distinct_ids(pieces: Sequence[episodes.Piece]) -> list[Mapping[str, PyTree]]:
    """The pieces' columns, in which no two episodes have one id or run together."""
    if len({piece.part for piece in pieces}) < 2:
        return [piece.columns for piece in pieces]
    if all("eps_id" in piece.columns for piece in pieces):
        return _on_host(_distinct_ids, "eps_id", pieces)
    ends = [name for name in schema.ENDS if all(name in piece.columns for piece in pieces)]
    if ends and not any({"eps_id", "t"} & piece.columns.keys() for piece in pieces):
        return _on_host(functools.partial(_check_seams, ends[0]), ends[0], pieces)
    return [piece.columns for piece in pieces]


def _on_host(
    function: Callable[[list[episodes.Piece]], Sequence[np.ndarray]],
    name: str,
    pieces: Sequence[episodes.Piece],
) -> list[Mapping[str, PyTree]]:
    """The pieces' columns, with the column `name` from `function`. It works under `jit` too."""
    names = "eps_id", "t", "agent_index", *schema.ENDS, *_SEEN
    keys = [{x: piece.columns[x] for x in names if x in piece.columns} for piece in pieces]
    outlines = [piece._replace(columns={}) for piece in pieces]
    if trees.is_traced(keys):  # little should cross to the host, and no gradient can
        keys = jax.lax.stop_gradient([_abridged(own) for own in keys])

    def call(keys: list[dict[str, PyTree]]) -> list[np.ndarray]:
        host = [own | {x: np.asarray(own[x]) for x in own.keys() - {*_SEEN}} for own in keys]
        results = function([p._replace(columns=x) for p, x in zip(outlines, host, strict=True)])
        return [x.astype(own[name].dtype) for x, own in zip(results, host, strict=True)]

    if trees.is_traced(keys):
        kinds = [jax.ShapeDtypeStruct(own[name].shape, own[name].dtype) for own in keys]
        results = jax.pure_callback(call, kinds, keys, vmap_method="sequential")
    else:
        results = call(keys)
    return [{**piece.columns, name: x} for piece, x in zip(pieces, results, strict=True)]


def _abridged(columns: dict[str, PyTree]) -> dict[str, PyTree]:
    return {name: continuity.excerpt(x) if name in _SEEN else x for name, x in columns.items()}


def _distinct_ids(pieces: list[episodes.Piece]) -> Sequence[np.ndarray]:
    ids = episodes.Index.of(pieces, splits_overlaps=True).ids
    return np.split(ids, np.cumsum([piece.size for piece in pieces]))[:-1]


def _check_seams(name: str, pieces: list[episodes.Piece]) -> Sequence[np.ndarray]:
    """With only ends to go by, an unfinished episode would run into the next batch's first."""
    for policy in {piece.policy for piece in pieces}:
        if len(own := [x for x in pieces if x.policy == policy and x.size]) < 2:
            continue
        sizes = [piece.size for piece in own]
        is_open = ~np.concatenate([episodes.ended(piece.columns, piece.size) for piece in own])
        last = np.cumsum(sizes) - 1
        followed = np.setdiff1d(np.flatnonzero(is_open), last)
        chain = continuity.Chain([piece.columns for piece in own], sizes, followed)
        is_doubtful = is_open[last[:-1]] & (chain.links(last[:-1], last[:-1] + 1) < 1)
        if is_doubtful.any() and not chain.is_shuffled:
            raise ValueError(
                f"Batch {own[is_doubtful.argmax()].part} stops within an episode, and nothing says "
                "whether the next one continues it. Add a column eps_id or t, or mark its last row "
                "in truncateds."
            )
    return [piece.columns[name] for piece in pieces]
