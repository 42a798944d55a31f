"""A program as a JAX primitive: one kernel call for a whole batch, however many `vmap`s make it."""

import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from jaxrl._core.types import PyTree
from jaxrl.fuse import cpu, cuda
from jaxrl.fuse.graph import UnsupportedError
from jaxrl.fuse.program import CALL, Program, cotangent, restrict, tangent

Batch = tuple[int, ...]


def run(program: Program, *args: jax.Array, batch: Batch = ()) -> list[jax.Array]:
    return CALL.bind(*args, program=program, batch=batch)


@CALL.def_abstract_eval
def _result_types(*_: object, program: Program, batch: Batch) -> list[jax.core.ShapedArray]:
    return [jax.core.ShapedArray((*batch, *x.shape), x.dtype) for x in program.outputs]


def _launch(
    backend: ModuleType, *args: jax.Array, program: Program, batch: Batch
) -> list[jax.Array]:
    """Gives a kernel the arrays that it reads and writes, with their batch axes as one."""
    rows, types = math.prod(batch), _result_types(program=program, batch=batch)
    results = [jnp.zeros(aval.shape, aval.dtype) for aval in types]
    if not rows:
        return results
    kernel = backend.build(program)
    for result, argument in kernel.forwards:
        results[result] = args[argument].reshape(types[result].shape)
    if kernel.writes:
        tables = {i: args[i].reshape(rows, *program.inputs[i].shape) for i in kernel.reads}
        blanks = {i: results[i].reshape(rows, *program.outputs[i].shape) for i in kernel.writes}
        for i, table in zip(blanks, backend.launch(kernel, rows, tables, blanks), strict=True):
            results[i] = table.reshape(types[i].shape)
    return results


def _add_batch_axis(
    axis: Any, args: Sequence[PyTree], dims: Sequence[int | None], *, program: Program, batch: Batch
) -> tuple[list[jax.Array], list[int | None]]:
    if all(dim is None for dim in dims):
        return run(program, *args, batch=batch), [None] * len(program.outputs)
    args = [batching.bdim_at_front(x, dim, axis.size) for x, dim in zip(args, dims, strict=True)]
    return run(program, *args, batch=(axis.size, *batch)), [0] * len(program.outputs)


def _jvp(
    primals: PyTree, tangents: PyTree, *, program: Program, batch: Batch
) -> tuple[PyTree, PyTree]:
    moving = tuple(i for i, t in enumerate(tangents) if not isinstance(t, ad.Zero))
    given = [tangents[i] for i in moving]
    if program.encloses:  # its loops must keep their history, which a kernel has no room for
        function = program.function
        for size in reversed(batch):
            function = jax.vmap(function, axis_size=size)
        restricted = restrict(function, primals, moving)
        results, changes = jax.jvp(restricted, [primals[i] for i in moving], given)
        changes = [changes[i] for i in program.inexact]
    else:
        results = run(program, *primals, batch=batch)
        changes = run(tangent(program, moving), *primals, *given, batch=batch)
    found = dict(zip(program.inexact, changes, strict=True))
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [found.get(i, zero) for i, zero in enumerate(zeros)]


def _transpose(cotangents: PyTree, *args: PyTree, program: Program, batch: Batch) -> list[PyTree]:
    assert program.tangent_of, "only a tangent program is linear"
    original, moving = program.tangent_of
    primals, tangents = args[: -len(moving)], args[-len(moving) :]
    pairs = zip(original.inexact, cotangents, strict=True)
    given = {i: x for i, x in pairs if not isinstance(x, ad.Zero)}
    pull = cotangent(original, moving, tuple(given))
    results = zip(run(pull, *primals, *given.values(), batch=batch), tangents, strict=True)
    return [None] * len(primals) + [x if ad.is_undefined_primal(t) else None for x, t in results]


def _refuse(*_: object, **params: Any) -> NoReturn:
    raise UnsupportedError(
        "Fused kernels run on CPUs and NVIDIA GPUs. On this device, use engine='mjx'."
    )


@CALL.def_impl
def _outside_jit(*args: jax.Array, program: Program, batch: Batch) -> list[jax.Array]:
    with jax.disable_jit(False):
        return _jitted(*args, program=program, batch=batch)


_jitted = jax.jit(CALL.bind, static_argnames=("program", "batch"))
batching.fancy_primitive_batchers[CALL] = _add_batch_axis
ad.primitive_jvps[CALL] = _jvp
ad.primitive_transposes[CALL] = _transpose
mlir.register_lowering(CALL, _refuse)
for _platform, _backend in {"cpu": cpu, "cuda": cuda}.items():
    mlir.register_lowering(CALL, mlir.lower_fun(functools.partial(_launch, _backend)), _platform)
