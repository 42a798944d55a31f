"""A small multilayer perceptron on a batch, as one CPU kernel for each of its two passes.

XLA runs such a network a layer at a time, and gains nothing from a second core. Here each core
takes a block of rows through every layer, in its own cache. Blocks depend on the shapes alone, so
the number of cores changes no bit.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jaxrl._core.types import PyTree
from jaxrl.fuse import cache, cpu, machine, perceptron_ir
from jaxrl.fuse.perceptron_ir import Layers

Weights = Sequence[tuple[jax.Array, jax.Array]]
"""Each layer's kernel [inputs, outputs] and bias [outputs]."""

_MOST_ROWS, _FEWEST_SHARED = 128, 128  # of a block, and of a batch that is worth two threads


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def apply(layers: Layers, weights: Weights, x: jax.Array) -> jax.Array:
    """The outputs [rows, size] for `x` [rows, size], in float32. It has a reverse mode only."""
    return _joined(_forward(layers, weights, _in_blocks(x), keeps=False)[0], len(x))


def _apply_and_keep(layers: Layers, weights: PyTree, x: PyTree) -> tuple[jax.Array, PyTree]:
    moves = any(leaf.perturbed for leaf in jax.tree.leaves(weights)), x.perturbed
    weights, x = jax.tree.map(lambda leaf: leaf.value, (weights, x))
    blocks = _in_blocks(x)
    output, *kept = _forward(layers, weights, blocks, keeps=True)
    flags = [() if flag else None for flag in moves]  # as structure, which stays static
    return _joined(output, len(x)), ([kernel for kernel, _ in weights], [blocks, *kept], flags)


def _pull_back(layers: Layers, saved: PyTree, gradient: PyTree) -> tuple[PyTree, PyTree]:
    kernels, kept, flags = saved
    if isinstance(gradient, jax.custom_derivatives.SymbolicZero):
        return None, None
    (count, rows, size), (of_weights, of_input) = kept[0].shape, (x is not None for x in flags)
    shapes = [x for shape in layers.shapes[::-1] for x in (shape, shape[1:])] * of_weights
    shapes += [(rows, size)] * of_input
    kernel = _kernel(perceptron_ir.backward, layers, rows, of_weights, of_input)
    results = _call(kernel, count, shapes, _in_blocks(gradient), *kept, *(x.T for x in kernels))
    input_gradient = _joined(results.pop(), len(gradient)) if of_input else None
    sums = [_total(x) for x in results]
    return list(zip(sums[::2], sums[1::2], strict=True))[::-1] or None, input_gradient


apply.defvjp(_apply_and_keep, _pull_back, symbolic_zeros=True)


def _forward(layers: Layers, weights: Weights, blocks: jax.Array, keeps: bool) -> list[jax.Array]:
    count, rows, _ = blocks.shape
    shapes = [(rows, size) for size in (layers.sizes[-1], *layers.kept_sizes * keeps)]
    kernel = _kernel(perceptron_ir.forward, layers, rows, keeps)
    return _call(kernel, count, shapes, blocks, *jax.tree.leaves(weights))


def _in_blocks(x: jax.Array) -> jax.Array:
    """[blocks, rows, size], filled up with zeros."""
    count = max(-(-len(x) // _MOST_ROWS), 1 + (len(x) >= _FEWEST_SHARED))
    return jnp.pad(x, [(0, -len(x) % count), (0, 0)]).reshape(count, -1, x.shape[1])


def _joined(blocks: jax.Array, rows: int) -> jax.Array:
    return jax.lax.collapse(blocks, 0, 2)[:rows]


def _total(blocks: jax.Array) -> jax.Array:
    """XLA fuses a few additions with what follows, and a reduction with nothing."""
    return functools.reduce(jnp.add, blocks) if len(blocks) <= 8 else blocks.sum(axis=0)


def _call(
    name: str, count: int, shapes: Sequence[tuple[int, ...]], *args: jax.Array
) -> list[jax.Array]:
    types = [jax.ShapeDtypeStruct((count, *shape), jnp.float32) for shape in shapes]
    return list(jax.ffi.ffi_call(name, types, vmap_method="sequential")(*args))


@functools.cache
def _kernel(write: Callable[..., str], *arguments: object) -> str:
    """The name of the FFI target that runs the IR of `write(*arguments)`."""
    target = machine.host()
    key = cache.digest(write.__name__, arguments, target)
    code = cache.fetch(key, lambda: machine.compile_ir(write(*arguments, target.width), target))
    cpu.register(name := f"jaxrl_perceptron_{key[:24]}", code)
    return name
