"""Takes a jaxpr through every stage, to a handler that XLA knows by name."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.fuse import cache, machine
from jaxrl.fuse.emit import emit
from jaxrl.fuse.interpret import checked_dtype, interpret
from jaxrl.fuse.simplify import Builder, pack

_REGISTRATION = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Kernel:
    """Loaded code for a batch of at least `width` rows, with a buffer for each non-empty result."""

    name: str
    width: int
    results: tuple[Any, ...]  # the shape and type of each result, for one example


def build(jaxpr: Any) -> Kernel:
    target = machine.host()
    ir = lower(jaxpr, target.width)
    key = cache.digest(ir, target)
    code = cache.fetch(key, lambda: machine.compile_ir(ir, target))
    with _REGISTRATION:
        name = _register(key, code)
    return Kernel(name, target.width, tuple(jaxpr.out_avals))


def lower(jaxpr: Any, width: int) -> str:
    """LLVM IR for a closed jaxpr."""
    g = Builder()
    inputs = [_inputs(g, number, aval) for number, aval in enumerate(jaxpr.in_avals)]
    with np.errstate(all="ignore"):
        outputs: Sequence[Any] = interpret(g, jaxpr, *inputs)
    return emit(inputs, [array for array in outputs if array.size], width)


def _inputs(g: Builder, number: int, aval: Any) -> Any:
    dtype = checked_dtype(aval.dtype, f"argument {number}")
    nodes = (g.source("input", dtype, (number, column), g.root) for column in range(aval.size))
    return pack(nodes, aval.shape)


@functools.cache
def _register(key: str, code: bytes) -> str:
    name = f"jaxrl_fuse_{key[:24]}"
    function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(machine.load(code, "handler"))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(function), platform="cpu")
    return name
