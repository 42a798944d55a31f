"""Checks the chunks of some files, and joins them into one batch."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.batch import SampleBatch, chronology, concat, conversion, episodes, labels, schema
from jaxrl.logs import checks
from jaxrl.logs.chunks import Chunk, LogError, end_to_end, located
from jaxrl.multi_agent.batch import MultiAgentBatch


def assemble(files: list[list[Chunk]]) -> SampleBatch | MultiAgentBatch:
    """One of jaxrl's own files gives exactly its columns. Others get those that they imply.

    It empties `files`, so that the columns that it replaces are freed before the batch is made.
    """
    chunks = check(files[0]) if len(files) == 1 and files[0][0].is_own else complete(files)
    files.clear()
    batches = {}
    for policy in dict.fromkeys(_policy(chunk) for chunk in chunks):
        own = [chunk for chunk in chunks if _policy(chunk) == policy]
        batches[policy] = _join(own)
    if all(chunk.policy is None for chunk in chunks):
        return batches[schema.DEFAULT_POLICY_ID]
    return MultiAgentBatch(batches, sum(chunk.env_steps for chunk in chunks))


def check(chunks: Sequence[Chunk]) -> Sequence[Chunk]:
    """The chunks of one file as they are, once they are known to be sound."""
    for chunk in chunks:
        with located(chunk.where, chunk.locate):
            checks.check_values(chunk.columns)
    if timed := [chunk for chunk in chunks if {"eps_id", "t"} <= chunk.columns.keys()]:
        _index([(0, chunk) for chunk in timed])
    return chunks


def complete(files: Sequence[Sequence[Chunk]]) -> list[Chunk]:
    """Sound chunks, with both forms of the probability and with every column of episodes."""
    if all(_start(chunks) is not None for chunks in files):  # names need not follow time
        files = sorted(files, key=lambda chunks: _start(chunks) or 0)
    parts = [(number, run) for number, chunks in enumerate(files) for run in _runs(chunks)]
    index, chunks = _index(parts), [chunk for _, chunk in parts]
    ends = np.cumsum([chunk.size for chunk in chunks])
    _refuse_copies(chunks, index, ends)
    return [
        dataclasses.replace(chunk, columns=_implied(chunk.columns) | {"eps_id": ids, "t": t})
        for chunk, ids, t in zip(
            chunks, np.split(index.ids, ends), np.split(index.t, ends), strict=False
        )
    ]


def _start(chunks: Sequence[Chunk]) -> float | None:
    """The earliest time in a file, if it tells the time."""
    clock = chunks[0].timing.clock
    return None if clock is None else float(clock.min())


def _runs(chunks: Sequence[Chunk]) -> Iterator[Chunk]:
    """A file's chunks, joined where they have the same columns, and checked."""
    filled = sorted((chunk for chunk in chunks if chunk.size), key=_policy)
    for _, own in itertools.groupby(filled, _policy):
        runs = [
            list(run) for _, run in itertools.groupby(own, lambda x: concat.describe(x.columns))
        ]
        for run in runs:
            first, other = (_essence(x[0], ("eps_id", "t")) for x in (runs[0], run))
            if found := concat.difference(first, other):
                raise LogError(f"{run[0].where}: It {found} {runs[0][0].where}.")
            joined = _concatenated(run)
            columns = joined.columns
            with located(joined.where, joined.locate):
                checks.check_values(columns)
                checks.check_spelling(columns)
                episodes.check_marked(columns)
            if "agent_index" in columns:
                columns["agent_index"] = episodes.as_int32(columns["agent_index"])
            yield joined


def _concatenated(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    tables, words = _relabelled(chunks)
    columns = jax.tree.map(lambda *x: np.concatenate(x), *tables)
    first, steps = chunks[0], sum(chunk.env_steps for chunk in chunks)
    return Chunk(columns, first.where, end_to_end(chunks), steps, first.policy, labels=words)


def _relabelled(chunks: Sequence[Chunk]) -> tuple[list[dict[str, PyTree]], labels.Labels]:
    """The chunks' columns, in which a label has one number throughout, and those labels."""
    odd = next((x for x in chunks if x.labels.keys() != chunks[0].labels.keys()), chunks[-1])
    with located(odd.where):
        words = labels.unite([chunk.labels for chunk in chunks])
    return [labels.renumber(chunk.columns, chunk.labels, words) for chunk in chunks], words


def _essence(chunk: Chunk, more: Sequence[str] = ()) -> dict[str, PyTree]:
    """The columns that no estimate can do without in some rows only."""
    columns = chunk.columns
    probability = columns.get("action_logp", columns.get("action_prob"))
    kept = {name: columns[name] for name in (*schema.REQUIRED, *more) if name in columns}
    return kept | {"action_logp or action_prob": probability}


def _index(parts: Sequence[tuple[int, Chunk]]) -> episodes.Index:
    chunks = [chunk for _, chunk in parts]
    with located(chunks[0].where, end_to_end(chunks)):
        index = episodes.Index.of(
            [episodes.Piece(number, _policy(x), x.columns, x.size) for number, x in parts]
        )
        if timing := next((chunk.timing for chunk in chunks if chunk.timing.guessed), None):
            chronology.check_steps(index.ids, index.agents, index.t, timing)
        checks.check_order(index)
        clocks = [chunk.timing.clock for chunk in chunks if chunk.timing.clock is not None]
        if 1 < len(clocks) == len(chunks):
            checks.check_clock(index, np.concatenate(clocks))
    return index


def _refuse_copies(chunks: Sequence[Chunk], index: episodes.Index, ends: np.ndarray) -> None:
    """A file whose reused ids all come with rows that were already read is not a new collection."""
    if not index.reused.any():
        return
    rows: set[int] = set()
    for chunk, end in zip(chunks, ends, strict=True):
        own = slice(end - chunk.size, end)
        parts = index.t[own], index.agents[own], *jax.tree.leaves(_essence(chunk))
        numbers = np.column_stack([x.reshape(chunk.size, -1).astype(np.float32) for x in parts])
        ids = map(str, chunk.columns.get("eps_id", index.ids[own]))
        digests = np.array([hash(x) for x in zip(ids, map(bytes, numbers), strict=True)])
        reused = index.reused[own]
        if reused.any() and rows.issuperset(digests[reused].tolist()):
            raise LogError(
                f"{chunk.locate(int(reused.argmax()))}: It repeats the eps_id, t and values of a "
                "row in an earlier file. Remove the copy or, if they are separate collections, "
                "read them apart and join them with concat_samples."
            )
        rows.update(digests.tolist())


def _implied(columns: dict[str, PyTree]) -> dict[str, PyTree]:
    def flag(name: str) -> np.ndarray:
        return columns.get(name, np.zeros(len(columns["rewards"]), bool)) != 0

    floats = jax.dtypes.canonicalize_dtype(float)
    result = columns | {"rewards": columns["rewards"].astype(floats, copy=False)}
    result |= {name: flag(name) for name in ("dones", "diverged") if name in columns}
    ended = flag("dones") | flag("terminateds") | flag("truncateds")
    terminated = flag("terminateds") if "terminateds" in columns else ended & ~flag("truncateds")
    result |= {"terminateds": terminated, "truncateds": flag("truncateds") | ended & ~terminated}
    if "action_logp" in columns or "action_prob" in columns:
        logp = (
            columns["action_logp"] if "action_logp" in columns else np.log(columns["action_prob"])
        )
        with np.errstate(over="ignore"):
            prob = columns["action_prob"] if "action_prob" in columns else np.exp(logp)
            result |= {"action_logp": logp.astype(floats), "action_prob": prob.astype(floats)}
    return result


def _join(chunks: Sequence[Chunk]) -> SampleBatch:
    """One policy's batch. Columns that are not the same in every chunk are left out."""
    for chunk in chunks:
        if found := concat.difference(_essence(chunks[0]), _essence(chunk)):
            raise LogError(f"{chunk.where}: It {found} {chunks[0].where}.")
    columns: dict[str, PyTree] = {}
    (tables, words), left_out = _relabelled(chunks), set()
    names = sorted({name for table in tables for name in table})
    if "diverged" in names:  # estimates depend on it
        tables = [{"diverged": np.zeros(len(table["rewards"]), bool)} | table for table in tables]
    for name in names:
        parts = [{name: table.get(name)} for table in tables]
        if not any(concat.difference(parts[0], part) for part in parts):
            columns |= jax.tree.map(lambda *x: np.concatenate(x) if x[1:] else x[0], *parts)
        elif name != "dones":  # terminateds and truncateds say as much
            left_out.add(name)
    conversion.report_left_out(left_out, "not every row has")
    return SampleBatch(columns, words)


def _policy(chunk: Chunk) -> str:
    return schema.DEFAULT_POLICY_ID if chunk.policy is None else chunk.policy
