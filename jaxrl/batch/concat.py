"""Joins tables of columns without merging the episodes of separate collections."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.batch import episodes, schema


def join(parts: Sequence[Mapping[str, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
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

    tables: dict[str, list[Any]] = {policy: [] for part in parts for policy in part}
    for piece, columns in zip(pieces, _with_distinct_ids(pieces), strict=True):
        tables[str(piece.policy)].append(columns)
    return {
        policy: jax.tree.map(lambda *x: jnp.concatenate(x), *own) if own else {}
        for policy, own in tables.items()
    }


def describe(columns: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shape of a row of each array, by name."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf.shape[1:]
        for path, leaf in jax.tree.leaves_with_path(columns)
    }


def difference(first: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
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


def _with_distinct_ids(pieces: Sequence[episodes.Piece]) -> list[Mapping[str, Any]]:
    names = ("eps_id", "t", "agent_index", *schema.ENDS)
    keys = [{name: p.columns[name] for name in names if name in p.columns} for p in pieces]
    is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(keys))
    if is_traced or not pieces or not all("eps_id" in columns for columns in keys):
        return [piece.columns for piece in pieces]
    host = [p._replace(columns=x) for p, x in zip(pieces, jax.device_get(keys), strict=True)]
    ids = np.split(episodes.Index.of(host).ids, np.cumsum([piece.size for piece in pieces]))
    return [{**p.columns, "eps_id": new} for p, new in zip(pieces, ids, strict=False)]
