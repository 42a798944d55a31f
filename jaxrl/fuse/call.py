"""Calls a kernel from `jit`, once for a whole batch however many `vmap`s surround it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import batching, mlir

from jaxrl.fuse.kernel import Kernel, build

Result = TypeVar("Result")


def fuse(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, compiled for the CPU when it is first traced with each type of arguments.

    The arguments and results are pytrees of arrays for one example. Batch it with `jax.vmap`.
    Tracing raises `UnsupportedError` if the function cannot be compiled.
    """

    @functools.cache
    def specialise(tree: Any, types: tuple[Any, ...], x64: bool) -> tuple[Kernel, Any]:
        traced = jax.jit(function).trace(*tree.unflatten(types))
        return build(traced.lojax.jaxpr), traced.out_tree

    def fused(*args: Any) -> Result:
        leaves, tree = jax.tree.flatten(args)
        arrays = [jnp.asarray(leaf) for leaf in leaves]
        types = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)
        kernel, result_tree = specialise(tree, types, jax.enable_x64.value)
        return result_tree.unflatten(_kernel_p.bind(*arrays, kernel=kernel, batch=()))

    return fused


# Every operand and result has the leading axes `batch`.
_kernel_p = core.Primitive("fused_kernel")
_kernel_p.multiple_results = True


@_kernel_p.def_abstract_eval
def _result_types(*_: Any, kernel: Kernel, batch: tuple[int, ...]) -> list[Any]:
    return [jax.core.ShapedArray((*batch, *aval.shape), aval.dtype) for aval in kernel.results]


def _launch(*args: jax.Array, kernel: Kernel, batch: tuple[int, ...]) -> list[jax.Array]:
    rows = math.prod(batch)
    types = _result_types(kernel=kernel, batch=batch)
    if not any(aval.size for aval in types):
        return [jnp.zeros(aval.shape, aval.dtype) for aval in types]

    # Spare lanes repeat a real row, so that they cannot keep a loop going.
    spare = max(kernel.width - rows, 0)
    tables = [arg.reshape(rows, arg.size // rows) for arg in args]
    if spare:
        tables = [jnp.concatenate([table, jnp.tile(table[:1], (spare, 1))]) for table in tables]
    buffers = [
        jax.ShapeDtypeStruct((rows + spare, aval.size), aval.dtype)
        for aval in kernel.results
        if aval.size
    ]
    filled = iter(jax.ffi.ffi_call(kernel.name, buffers)(*tables))
    return [
        next(filled)[:rows].reshape(aval.shape) if aval.size else jnp.zeros(aval.shape, aval.dtype)
        for aval in types
    ]


def _add_batch_axis(
    axis: Any, args: Sequence[jax.Array], dims: Sequence[int | None], **params: Any
) -> tuple[list[jax.Array], list[int | None]]:
    if all(dim is None for dim in dims):
        results = _kernel_p.bind(*args, **params)
        return results, [None] * len(results)
    args = [batching.bdim_at_front(x, dim, axis.size) for x, dim in zip(args, dims, strict=True)]
    results = _kernel_p.bind(*args, kernel=params["kernel"], batch=(axis.size, *params["batch"]))
    return results, [0] * len(results)


_kernel_p.def_impl(jax.jit(_launch, static_argnames=("kernel", "batch")))
mlir.register_lowering(_kernel_p, mlir.lower_fun(_launch), platform="cpu")
batching.fancy_primitive_batchers[_kernel_p] = _add_batch_axis
