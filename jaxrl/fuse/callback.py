"""Calls Python from a program on a CPU, in a way that JAX's persistent cache can store.

JAX's own callbacks are attached to the executable, which it then refuses to cache. Here the program
holds only a name, and one FFI target looks it up among the functions that this process has traced.
"""

import atexit
import ctypes
import functools
import hashlib
import math
import threading
import time
import traceback
from collections.abc import Callable
from ctypes import POINTER, c_int64, c_void_p
from string import Template
from typing import Any

import jax
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.fuse import cpu, handler, machine

_TARGET = "jaxrl_callback"
_NAME_BYTES, _MESSAGE_BYTES = 64, 4096
_REGISTRATION, _THREAD = threading.Lock(), threading.local()

# Never emptied: JAX runs programs in the background, and does not tell when the last has gone.
_FUNCTIONS: dict[bytes, Callable[[list[int], list[int]], None]] = {}

# Whether Python is exiting, and how many threads are inside it. A thread that entered it during
# its clean-up would abort the process, so the handler checks first, in machine code.
_GATE = (c_int64 * 2)()

_SOURCE = Template("""
%Error = type { i64, ptr, ptr, i32 }              ; size, extension, message, code

define ptr @handler(ptr %frame) {
entry:
  %message = alloca [$message_bytes x i8]
  %request = alloca %Error
  %described = call i1 @describe(ptr %frame)
  br i1 %described, label %succeed, label %enter
enter:
  store [12 x i8] c"Interrupted\\00", ptr %message ; Python empties it, unless it fails
  %gate = inttoptr i64 $gate to ptr
  %inside = getelementptr i64, ptr %gate, i64 1
  atomicrmw add ptr %inside, i64 1 seq_cst
  %closed = load atomic i64, ptr %gate seq_cst, align 8
  %is.open = icmp eq i64 %closed, 0
  %fields = load %Frame, ptr %frame
  %arg.count = extractvalue %Frame %fields, 5, 2
  %args = extractvalue %Frame %fields, 5, 4
  %ret.count = extractvalue %Frame %fields, 6, 2
  %rets = extractvalue %Frame %fields, 6, 4
  %count = add i64 %arg.count, %ret.count
  %addresses = alloca ptr, i64 %count
  br i1 %is.open, label %gather, label %leave
gather:
  %i = phi i64 [0, %enter], [%next, %gather]
  %is.arg = icmp slt i64 %i, %arg.count
  %j = sub i64 %i, %arg.count
  %buffers = select i1 %is.arg, ptr %args, ptr %rets
  %number = select i1 %is.arg, i64 %i, i64 %j
  %data = call ptr @data(ptr %buffers, i64 %number)
  %slot = getelementptr ptr, ptr %addresses, i64 %i
  store ptr %data, ptr %slot
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %gather, label %call
call:
  %attributes = extractvalue %Frame %fields, 7, 5
  %span = load ptr, ptr %attributes
  %name = load ptr, ptr %span
  %first = load ptr, ptr %args
  %buffer = load %Buffer, ptr %first
  %rank = extractvalue %Buffer %buffer, 4
  %dims = extractvalue %Buffer %buffer, 5
  %python = inttoptr i64 $python to ptr
  call void %python(ptr %name, ptr %dims, i64 %rank, ptr %addresses, i64 %count, ptr %message)
  br label %leave
leave:
  atomicrmw sub ptr %inside, i64 1 seq_cst
  %letter = load i8, ptr %message
  %is.empty = icmp eq i8 %letter, 0
  br i1 %is.empty, label %succeed, label %fail
fail:                                             ; with the code INTERNAL
  %filled = insertvalue %Error { i64 28, ptr null, ptr null, i32 13 }, ptr %message, 2
  store %Error %filled, ptr %request
  %api = extractvalue %Frame %fields, 2
  %create.slot = getelementptr %Api, ptr %api, i32 0, i32 4, i64 0
  %create = load ptr, ptr %create.slot
  %error = call ptr %create(ptr %request)
  ret ptr %error
succeed:
  ret ptr null
}
""")


def callback(key: object, function: Callable[..., None], types: PyTree, *args: PyTree) -> PyTree:
    """Arrays of `types`, which `function(results, *args)` fills in place, once for a whole batch.

    It gets NumPy views of XLA's buffers, which it must not keep, with any `vmap`s' axes in front.
    The `repr` of `key` must stand for all that it does, and be the same in every process.
    """
    operands, (results, result_tree) = jax.tree.leaves(args), jax.tree.flatten(types)
    tree = jax.tree.structure((args, types))
    kinds = [(x.shape, np.dtype(x.dtype), x.size * x.dtype.itemsize) for x in operands + results]

    def run(dims: list[int], addresses: list[int]) -> None:
        batch = tuple(dims[: len(dims) - len(kinds[0][0])])
        rows = math.prod(batch)
        views = [
            np.ndarray(batch + shape, dtype, (ctypes.c_char * (rows * size)).from_address(address))
            for (shape, dtype, size), address in zip(kinds, addresses, strict=True)
        ]
        inputs, outputs = jax.tree.unflatten(tree, views)
        function(outputs, *inputs)

    name = hashlib.sha256(repr((key, str(tree), kinds)).encode()).hexdigest()
    with _REGISTRATION:
        _register()
        _FUNCTIONS[name.encode()] = run
    call = jax.ffi.ffi_call(_TARGET, results, vmap_method="broadcast_all")
    return jax.tree.unflatten(result_tree, call(*operands, function=name))


@ctypes.CFUNCTYPE(None, c_void_p, POINTER(c_int64), c_int64, POINTER(c_int64), c_int64, c_void_p)
def _dispatch(name: int, dims: Any, rank: int, addresses: Any, count: int, message: int) -> None:
    if not vars(_THREAD):  # or Python would build and free its state for XLA's thread at each call
        _THREAD.kept = ctypes.pythonapi.PyGILState_Ensure()
    report = b""
    try:
        _FUNCTIONS[ctypes.string_at(name, _NAME_BYTES)](dims[:rank], addresses[:count])
    except BaseException:  # ctypes would only print it
        report = traceback.format_exc().encode("ascii", "backslashreplace")[1 - _MESSAGE_BYTES :]
    ctypes.memmove(message, report + b"\0", len(report) + 1)


@functools.cache
def _register() -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_GATE))  # XLA's threads may outlive this module
    python = ctypes.cast(_dispatch, c_void_p).value
    body = _SOURCE.substitute(
        gate=ctypes.addressof(_GATE), python=python, message_bytes=_MESSAGE_BYTES
    )
    cpu.register(_TARGET, machine.compile_ir(handler.PRELUDE + body, machine.host()))


@atexit.register
def _close() -> None:
    """Makes programs that are still running fail at their next call, and waits for the current."""
    _GATE[0] = 1
    time.sleep(0)  # also a memory barrier
    while _GATE[1]:
        time.sleep(0.001)
