"""A sparse loop over the rows of tables, as a JAX primitive.

A kernel visits only the rows that some lane needs, and its code does not grow with their number.
Under XLA it is a `vmap` over all of them. Its derivatives are sweeps too.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxrl._core.types import PyTree
from jaxrl.fuse.program import Program, cotangent, tangent

SWEEP = core.Primitive("sweep")
"""Its operands are the mask, the tables that it reads, and those that it adds to."""
SWEEP.multiple_results = True


class Rows(NamedTuple):
    """For each pass of a sweep, some rows of each array in `table`."""

    table: PyTree
    ids: np.ndarray | None = None  # [passes, ...]. With none, each pass has the whole table.


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """What a sweep computes for one pass, and the `ids` of each operand."""

    program: Program
    mask: np.ndarray
    reads: tuple[np.ndarray | None, ...]
    writes: tuple[np.ndarray | None, ...]
    unroll: bool
    batch_axes: int = 0  # that every operand and result has first


def sweep(
    function: Callable[..., Sequence[PyTree]],
    mask: Rows | int,
    reads: Sequence[Rows],
    writes: Sequence[Rows],
    *,
    unroll: bool = False,
) -> list[PyTree]:
    """The tables of `writes`, with the results of `function` added to their rows.

        for i in range(passes):
            if mask.table[mask.ids[i]]:
                results = function(*(table[ids[i]] for table, ids in reads))
                for (table, ids), result in zip(writes, results):
                    table[ids[i]] += result

    Args:
      function: returns a pytree for each of `writes`. Booleans are added with `or`.
      mask: booleans, or the number of passes if all are needed.
      reads: what `function` is given. It may also close over arrays.
      writes: a table that an earlier sweep made is updated in place, so nothing else may read it.
        A table of `None` stands for zeros, with as many rows as its `ids` need.
      unroll: whether a kernel has code for each pass, which is faster if there are only a few.
    """
    if isinstance(mask, int):
        mask = Rows(np.ones(1, bool), np.zeros(mask, int))
    assert mask.ids is not None
    tables, read_ids = _flatten(reads)
    rows = jax.tree.unflatten(_structure(reads), map(_row_type, tables, read_ids))
    closed, results = jax.make_jaxpr(function, return_shape=True)(*rows)
    writes = [
        _zeros(y, x.ids) if x.table is None else x for x, y in zip(writes, results, strict=True)
    ]
    bases, write_ids = _flatten(writes)
    outputs = tuple(map(_row_type, bases, write_ids))
    if tuple(_row_type(x, None) for x in jax.tree.leaves(results)) != outputs:
        raise TypeError(f"A sweep's function returned {results} for rows like {outputs}.")

    shared = [jnp.asarray(x) for x in closed.consts]
    tables, read_ids = [*shared, *tables], (*(None for _ in shared), *read_ids)

    def body(*args: jax.Array) -> list[jax.Array]:
        return jax.core.eval_jaxpr(closed.jaxpr, args[: len(shared)], *args[len(shared) :])

    program = Program(body, tuple(map(_row_type, tables, read_ids)), outputs)
    plan = Sweep(program, mask.ids.astype(np.int32), read_ids, write_ids, unroll)
    sums = SWEEP.bind(jnp.asarray(mask.table), *tables, *bases, plan=plan)
    return jax.tree.unflatten(_structure(writes), sums)


def _zeros(rows: PyTree, ids: np.ndarray | None) -> Rows:
    def table(x: jax.ShapeDtypeStruct) -> jax.Array:
        shape = x.shape if ids is None else (ids.max() + 1, *x.shape[ids.ndim - 1 :])
        return jnp.zeros(shape, x.dtype)

    return Rows(jax.tree.map(table, rows), ids)


def _structure(operands: Sequence[Rows]) -> PyTree:
    return jax.tree.structure([x.table for x in operands])


def _flatten(operands: Sequence[Rows]) -> tuple[list[jax.Array], tuple[np.ndarray | None, ...]]:
    leaves = [(leaf, x.ids) for x in operands for leaf in jax.tree.leaves(x.table)]
    ids = tuple(None if x is None else x.astype(np.int32) for _, x in leaves)
    # A copy, since JAX 0.10 remembers the type that an array first had, also in another x64 mode.
    return [jnp.asarray(x.copy() if isinstance(x, np.ndarray) else x) for x, _ in leaves], ids


def _row_type(table: Any, ids: np.ndarray | None) -> jax.ShapeDtypeStruct:
    shape = table.shape if ids is None else ids.shape[1:] + table.shape[1:]
    return jax.ShapeDtypeStruct(shape, table.dtype)


def by_vmap(*args: jax.Array, plan: Sweep) -> list[jax.Array]:
    """A sweep in ordinary operations."""
    function = functools.partial(_one_example, plan=plan)
    for _ in range(plan.batch_axes):
        function = jax.vmap(function)
    with jax.enable_x64(plan.program.x64):
        return function(*args)


def _one_example(mask: jax.Array, *operands: jax.Array, plan: Sweep) -> list[jax.Array]:
    def one_pass(is_taken: jax.Array, *rows: jax.Array) -> list[jax.Array]:
        return [jnp.where(is_taken, x, jnp.zeros_like(x)) for x in plan.program.function(*rows)]

    def add(base: jax.Array, ids: np.ndarray | None, rows: jax.Array) -> jax.Array:
        if base.dtype == bool:
            return base | rows.any(axis=0) if ids is None else base.at[ids].max(rows)
        return base + rows.sum(axis=0, dtype=base.dtype) if ids is None else base.at[ids].add(rows)

    rows = (x if ids is None else x[ids] for x, ids in zip(operands, plan.reads, strict=False))
    axes = [None if ids is None else 0 for ids in plan.reads]
    results = jax.vmap(one_pass, (0, *axes))(mask[plan.mask], *rows)
    return list(map(add, operands[len(plan.reads) :], plan.writes, results))


def _add_batch_axis(axis: Any, args: PyTree, dims: PyTree, *, plan: Sweep) -> PyTree:
    """It stays one primitive, whose derivative leaves out what masked passes make: perhaps NaN."""
    if all(dim is None for dim in dims):
        return SWEEP.bind(*args, plan=plan), [None] * len(plan.writes)
    args = [batching.bdim_at_front(x, dim, axis.size) for x, dim in zip(args, dims, strict=True)]
    wider = dataclasses.replace(plan, batch_axes=plan.batch_axes + 1)
    return SWEEP.bind(*args, plan=wider), [0] * len(plan.writes)


def _jvp(primals: PyTree, tangents: PyTree, *, plan: Sweep) -> tuple[PyTree, PyTree]:
    results, count = SWEEP.bind(*primals, plan=plan), 1 + len(plan.reads)
    changes = list(tangents[count:])
    moving = tuple(i for i, t in enumerate(tangents[1:count]) if not isinstance(t, ad.Zero))
    if moving and (inexact := plan.program.inexact):
        pushed = dataclasses.replace(
            plan,
            program=tangent(plan.program, moving),
            reads=plan.reads + tuple(plan.reads[i] for i in moving),
            writes=tuple(plan.writes[i] for i in inexact),
        )
        with jax.enable_x64(plan.program.x64):
            bases = [ad.instantiate_zeros(changes[i]) for i in inexact]
        given = (tangents[1 + i] for i in moving)
        sums = SWEEP.bind(*primals[:count], *given, *bases, plan=pushed)
        for i, change in zip(inexact, sums, strict=True):
            changes[i] = change
    return results, changes


def _transpose(cotangents: PyTree, mask: jax.Array, *args: PyTree, plan: Sweep) -> list[PyTree]:
    """What a tangent sweep read, this adds to, and the other way round."""
    assert plan.program.tangent_of, "only a tangent sweep is linear"
    original, moving = plan.program.tangent_of
    count = len(original.inputs)
    primals, tangents = args[:count], args[count : len(plan.reads)]
    given = [i for i, x in enumerate(cotangents) if not isinstance(x, ad.Zero)]
    pulled = dataclasses.replace(
        plan,
        program=cotangent(original, moving, tuple(original.inexact[i] for i in given)),
        reads=plan.reads[:count] + tuple(plan.writes[i] for i in given),
        writes=plan.reads[count:],
    )
    with jax.enable_x64(original.x64):
        bases = [jnp.zeros_like(primals[i]) for i in moving]
    sums = SWEEP.bind(mask, *primals, *(cotangents[i] for i in given), *bases, plan=pulled)
    linear = zip((*sums, *cotangents), (*tangents, *args[len(plan.reads) :]), strict=True)
    return [None] * (1 + count) + [x if ad.is_undefined_primal(t) else None for x, t in linear]


@SWEEP.def_abstract_eval
def _result_types(_: object, *operands: Any, plan: Sweep) -> list[jax.core.ShapedArray]:
    return [jax.core.ShapedArray(x.shape, x.dtype) for x in operands[len(plan.reads) :]]


SWEEP.def_impl(by_vmap)
mlir.register_lowering(SWEEP, mlir.lower_fun(by_vmap))
batching.fancy_primitive_batchers[SWEEP] = _add_batch_axis
ad.primitive_jvps[SWEEP] = _jvp
ad.primitive_transposes[SWEEP] = _transpose
