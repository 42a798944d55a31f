"""A compiler from a JAX function of one small example to one SIMD kernel over a batch.

XLA runs a batched function one array operation at a time. For a function made of thousands
of tiny operations it is far faster to run the whole function on a few examples at a time,
one in each vector lane, with the intermediate values in registers.

    interpret, primitives, indexing, linalg   jaxpr -> scalar graph
    graph, simplify, trig                     the graph, simplified as it is built
    schedule                                  dead code and the order of the rest
    emit, transpose, handler                  graph -> LLVM IR
    machine, cache                            LLVM IR -> machine code
    call                                      the call from `jit`

This package is internal to jaxrl.
"""

from jaxrl.fuse.call import fuse
from jaxrl.fuse.graph import UnsupportedError

__all__ = ["UnsupportedError", "fuse"]
