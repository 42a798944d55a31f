"""A compiler from a JAX function of one small example to one kernel over a batch.

XLA runs a batched function one array operation at a time. For a function made of thousands
of tiny operations it is far faster to run the whole function on a few examples at a time,
one in each vector lane or GPU thread, with the intermediate values in registers.

    api, program, survey                      a function -> a jaxpr that can be compiled
    interpret, primitives, indexing,          jaxpr -> scalar graph
      linalg, threefry
    sweeps, looping, tables                   a sparse loop, over arrays in memory
    symmetric, elimination                    positive definite systems, small or large
    graph, algebra, simplify, elementary      the graph, simplified as it is built
    schedule, skip                            dead code, the order of the rest, and what to jump
    emit, instructions, memory, ir            graph -> LLVM instructions
    cpu, transpose, handler; cuda             each back end's buffers and launch
    kernel, machine, cache                    LLVM IR -> machine code
    call, forward_mode                        the JAX primitives, with their derivatives
    grid, grid_ir, shared                     a kernel with a lane for each pixel
    perceptron, perceptron_ir, matrices       kernels of their own for small networks
    callback                                  Python in place of a kernel, in a cacheable program

This package is internal to jaxrl.
"""

from jaxrl.fuse.api import enclose, fuse
from jaxrl.fuse.cache import sources
from jaxrl.fuse.callback import callback
from jaxrl.fuse.forward_mode import forward_mode_only
from jaxrl.fuse.graph import UnsupportedError
from jaxrl.fuse.grid import on_grid
from jaxrl.fuse.shared import tile_max
from jaxrl.fuse.sweeps import Rows, sweep
from jaxrl.fuse.symmetric import solve_symmetric

__all__ = [
    "Rows",
    "UnsupportedError",
    "callback",
    "enclose",
    "forward_mode_only",
    "fuse",
    "on_grid",
    "solve_symmetric",
    "sources",
    "sweep",
    "tile_max",
]
