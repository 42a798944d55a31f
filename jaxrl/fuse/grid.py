"""A function of a row and a column, on a whole grid: what a graphics card calls a shader.

On a CPU it is a kernel with a lane for each cell of a small tile. Neighbours mostly take the same
branches, so the kernel jumps over the rest. On other devices it is a `vmap`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import batching, mlir

from jaxrl._core.types import PyTree
from jaxrl.fuse import cache, cpu, grid_ir, machine
from jaxrl.fuse.program import Program

Shape = tuple[int, int]

GRID = core.Primitive("grid")
"""Each operand has either the leading axes `batch`, or none. The result has them."""

_MOST_CELLS = 2**20  # at once under `vmap`, where every intermediate value is an array


def on_grid(function: Callable[..., jax.Array], shape: Shape, *args: PyTree) -> jax.Array:
    """The array [*shape, ...] of `function(row, column, *args)`, in 32 bits, with no derivative.

    `function` must not close over arrays that are traced or large. To read a row of a large
    argument, it uses `lax.dynamic_slice`.
    """
    leaves, tree = jax.tree.flatten(jax.lax.stop_gradient(args))

    def flat(row: jax.Array, column: jax.Array, *leaves: jax.Array) -> list[jax.Array]:
        return [function(row, column, *jax.tree.unflatten(tree, leaves))]

    index = jax.ShapeDtypeStruct((), jnp.int32)
    inputs = index, index, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
    with jax.enable_x64(False):
        closed = jax.make_jaxpr(flat)(*inputs)
    outputs = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in closed.out_avals)
    program = Program(core.jaxpr_as_fun(closed), inputs, outputs, x64=False)
    return GRID.bind(*leaves, program=program, shape=shape, batch=())


@GRID.def_abstract_eval
def _result_type(*_: object, program: Program, shape: Shape, batch: tuple[int, ...]) -> Any:
    (cell,) = program.outputs
    return jax.core.ShapedArray((*batch, *shape, *cell.shape), cell.dtype)


def _add_batch_axis(
    args: Sequence[jax.Array], dims: Sequence[int | None], **params: Any
) -> tuple[jax.Array, int]:
    size = next(x.shape[dim] for x, dim in zip(args, dims, strict=True) if dim is not None)
    batch = (size, *params["batch"])

    def widen(x: jax.Array, dim: int | None, kind: jax.ShapeDtypeStruct) -> jax.Array:
        if dim is None and x.shape == kind.shape:
            return x
        x = x[None] if dim is None else jnp.moveaxis(x, dim, 0)
        x = jnp.expand_dims(x, range(1, 1 + len(batch) + kind.ndim - x.ndim))
        return jnp.broadcast_to(x, (*batch, *kind.shape))

    wider = map(widen, args, dims, params["program"].inputs[2:])
    return GRID.bind(*wider, **params | {"batch": batch}), 0


def _lower(run: Callable[..., jax.Array], *args: jax.Array, **params: Any) -> jax.Array:
    """Gives `run` each operand with one leading axis, of the examples or of length 1."""
    program, shape, count = params["program"], params["shape"], math.prod(params["batch"])
    result = _result_type(**params)
    if not result.size:
        return jnp.zeros(result.shape, result.dtype)
    tables = [
        x.reshape(1 if x.shape == kind.shape else count, *kind.shape)
        for x, kind in zip(args, program.inputs[2:], strict=True)
    ]
    with jax.enable_x64(False):
        return run(program, shape, count, tables).reshape(result.shape)


def by_kernel(program: Program, shape: Shape, count: int, tables: list[jax.Array]) -> jax.Array:
    target, (cell,) = machine.host(), program.outputs
    tile = grid_ir.tile(target.width)
    bands, across = (-(-size // side) for size, side in zip(shape, tile, strict=True))
    key = cache.digest(program.digest, "grid", bands, across, target)
    source = functools.partial(grid_ir.source, program, bands, across, target.width)
    code = cache.fetch(key, lambda: machine.compile_ir(source(), target))
    cpu.register(name := f"jaxrl_grid_{key[:24]}", code)
    band = tile[0], across * tile[1], *cell.shape
    kind = jax.ShapeDtypeStruct((count * bands, *band), cell.dtype)
    result = jax.ffi.ffi_call(name, kind)(*tables)
    return result.reshape(count, bands * tile[0], *band[1:])[:, : shape[0], : shape[1]]


def by_vmap(program: Program, shape: Shape, count: int, tables: list[jax.Array]) -> jax.Array:
    rows, columns = np.indices(shape, np.int32).reshape(2, -1)

    def example(number: jax.Array) -> jax.Array:
        args = [x[number if len(x) > 1 else 0] for x in tables]
        cells = jnp.asarray(rows), jnp.asarray(columns)
        return jax.lax.map(lambda x: program.function(*x, *args)[0], cells, batch_size=_MOST_CELLS)

    return jax.lax.map(example, jnp.arange(count), batch_size=max(_MOST_CELLS // len(rows), 1))


@GRID.def_impl
def _outside_jit(*args: jax.Array, **params: Any) -> jax.Array:
    with jax.disable_jit(False):
        return _jitted(*args, **params)


_jitted = jax.jit(GRID.bind, static_argnames=("program", "shape", "batch"))
batching.primitive_batchers[GRID] = _add_batch_axis
for _platform, _run in {None: by_vmap, "cpu": by_kernel}.items():
    mlir.register_lowering(
        GRID, mlir.lower_fun(functools.partial(_lower, _run), multiple_results=False), _platform
    )
