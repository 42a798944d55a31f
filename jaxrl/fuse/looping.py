"""The rule for a sweep: a loop over tables, or a copy of its body for each pass."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from jaxrl.fuse import tables
from jaxrl.fuse.graph import BOOL, COLUMN, INDEX, ROW, Carry, Node, Nodes, Region
from jaxrl.fuse.simplify import Builder, each
from jaxrl.fuse.sweeps import Sweep
from jaxrl.fuse.tables import Stored, Table

Value = Stored | Nodes
Body = Callable[..., list[Nodes]]


def translate(g: Builder, plan: Sweep, body: Body, mask: Value, *operands: Value) -> list[Value]:
    """The results of a sweep, given a function that interprets its program."""
    reads, bases = operands[: len(plan.reads)], operands[len(plan.reads) :]
    if not len(plan.mask):
        return list(bases)
    if plan.unroll:
        return _unrolled(g, plan, body, *(_nodes(x) for x in ([mask], reads, bases)))
    return _rolled(g, plan, body, mask, reads, bases)


def _nodes(values: Sequence[Value]) -> list[Nodes]:
    return [np.asarray(x, object) for x in values]


def _masked(g: Builder, is_taken: Node, x: Node) -> Node:
    if x.dtype == BOOL and not (x.is_const or is_taken.is_const):  # `and` would not skip `x`
        return g.node("select", BOOL, is_taken, x, g.like(x, 0))
    return g.select(is_taken, x, g.like(x, 0))


def _unrolled(
    g: Builder, plan: Sweep, body: Body, masks: list[Nodes], reads: list[Nodes], bases: list[Nodes]
) -> list[Value]:
    sums = [base.copy() for base in bases]
    for i, is_taken in enumerate(masks[0][plan.mask]):
        if is_taken.equals(0):
            continue
        pairs = zip(reads, plan.reads, strict=True)
        rows = (x if ids is None else x[ids[i], ...] for x, ids in pairs)
        results = body(*(each(functools.partial(_given, is_taken), x) for x in rows))
        for total, ids, result in zip(sums, plan.writes, results, strict=True):
            result = each(functools.partial(_masked, g, is_taken), result)
            for place in np.ndindex(() if ids is None else ids.shape[1:]):
                row = total[...] if ids is None else total[ids[i, *place], ...]
                row[...] = each(functools.partial(tables.plus, g), row, result[*place, ...])
    return list(sums)


def _given(truth: Node, x: Node) -> Node:
    """`x`, without a mask that is known to hold."""

    def follows(claim: Node, fact: Node) -> bool:
        is_masked = fact.op == "select" and fact.args[2].equals(0)
        return claim is fact or (is_masked and follows(claim, fact.args[0]))

    return x.args[1] if x.op == "select" and follows(x.args[0], truth) else x


def _rolled(
    g: Builder,
    plan: Sweep,
    body: Body,
    mask: Value,
    reads: Sequence[Value],
    bases: Sequence[Value],
) -> list[Value]:
    passes, outputs = _passes(g, mask, plan.mask), []
    for base, ids, kind in zip(bases, plan.writes, plan.program.outputs, strict=True):
        shape = (1, *base.shape) if ids is None else base.shape
        ids = np.zeros(len(plan.mask), int) if ids is None else ids
        outputs.append((*_target(g, base, shape, ids, kind.dtype), ids))

    with g.region(hoist=True) as region:
        region.enter, region.again, region.is_sweep = passes, g.const(False, BOOL), True
        index = g.source("index", ROW, region, region)
        is_taken = (
            g.const(True, BOOL) if passes.is_const else g.source("taken", BOOL, region, region)
        )

        def read(value: Value, ids: np.ndarray | None) -> Nodes:
            if ids is None or not np.prod(value.shape):
                return np.asarray(value, object)[... if ids is None else (ids[0], ...)]
            stored = value if isinstance(value, Stored) else Stored(g, value.shape, [value])
            return stored.read(ids, index, (passes, ids.tobytes()))

        results = body(*map(read, reads, plan.reads))
        written = [
            _add(g, region, table, tables.rows_at(g, ids, index), is_taken, result)
            for (table, _, ids), result in zip(outputs, results, strict=True)
        ]

    sums: list[Value] = []
    for base, new, (old, others, ids) in zip(bases, written, outputs, strict=True):
        new.writer = None if old.is_written.any() else (passes, ids.tobytes())
        new.is_written[ids] = old.is_overwritten = True
        sums.append(Stored(g, base.shape, [*others, new]))
    return sums


def _passes(g: Builder, mask: Value, ids: np.ndarray) -> Node:
    """The number of passes if all are taken, or else a list of those that some lane takes."""
    match mask:
        case Stored(parts=[Table(flags=None, is_overwritten=False) as table]):
            table.is_read, column = True, table.columns[0]
        case _:
            values = np.asarray(mask, object)[ids]
            if all(x.equals(1) for x in values):
                return g.const(len(ids), INDEX)
            (column,), ids = tables.columns_of(g, values[:, None]), np.arange(len(ids))
    return g.node("list", COLUMN, column, g.data(ids.astype(INDEX)))


def _target(
    g: Builder, base: Value, shape: Sequence[int], ids: np.ndarray, dtype: np.dtype
) -> tuple[Table, list[Table | Nodes]]:
    """The table that a sweep can add to, and the rest of `base`."""
    parts, is_once = tables.parts_of(base), len(np.unique(ids)) == ids.size
    match parts:
        case [*others, Table(is_read=False, is_overwritten=False) as last]:
            is_here = all(x.region is g.current for x in last.columns)
            fits = len(last.is_written) == shape[0] and is_here
            if fits and (last.flags is None or (is_once and not last.is_written[ids].any())):
                return last, others
    return tables.blank(g, shape, dtype, has_flags=is_once and dtype != BOOL), parts


def _add(
    g: Builder, region: Region, table: Table, rows: Sequence[Node], is_taken: Node, values: Nodes
) -> Table:
    """The table after the loop `region`, each pass of which adds `values` to `rows`."""

    def carried(column: Node, updates: Sequence[Node], *, adds: bool) -> Node:
        carry = Carry(region, column, column)
        version = g.source("param", COLUMN, carry, region)
        for row, x in zip(rows, updates, strict=True):
            if adds and x.equals(0):
                continue
            if adds:
                x = tables.plus(g, g.node("load", x.dtype, version, row), _masked(g, is_taken, x))
            version = g.node("store", COLUMN, version, row, x)
        carry.next = version
        return g.source("result", COLUMN, carry, column.region)

    def constant(known: Node | None, updates: Sequence[Node]) -> Node | None:
        first = known if table.is_written.any() else updates[0]
        is_fixed = first and (first.is_const if table.flags else first.equals(0))
        return first if is_fixed and all(x is first for x in updates) else None

    fields = values.reshape(len(rows), -1).T.tolist()
    pairs = zip(table.columns, fields, strict=True)
    return dataclasses.replace(
        table,
        columns=[carried(column, x, adds=table.flags is None) for column, x in pairs],
        flags=table.flags and carried(table.flags, [is_taken] * len(rows), adds=False),
        is_written=table.is_written.copy(),
        constants=list(map(constant, table.constants, fields)),
    )
