"""The CPU back end: a vector lane for each example, in a function that XLA calls."""

import ctypes
import functools
import threading
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from jaxrl.fuse import handler, kernel, machine, transpose
from jaxrl.fuse.emit import emit
from jaxrl.fuse.graph import Nodes
from jaxrl.fuse.ir import Writer
from jaxrl.fuse.kernel import Kernel, Plan
from jaxrl.fuse.program import Program

_REGISTRATION = threading.Lock()


def build(program: Program) -> Kernel:
    target = machine.host()
    built = kernel.fetch(
        program, target, lambda plan: (machine.compile_ir(ir(plan, target.width), target), 0)
    )
    register(built.name, built.code)
    return built


def launch(
    built: Kernel, rows: int, tables: Mapping[int, jax.Array], blanks: Mapping[int, jax.Array]
) -> Sequence[jax.Array]:
    """Results like `blanks`, from `tables`."""
    width = machine.host().width
    # Spare lanes repeat a real row, so that they cannot keep a loop going.
    spare = max(width - rows, 0)
    operands = [jnp.concatenate([x, *[x[:1]] * spare]) for x in tables.values()]
    types = [jax.ShapeDtypeStruct((rows + spare, *x.shape[1:]), x.dtype) for x in blanks.values()]
    # Working in place saves XLA a copy of a loop's state, but a partial block reads rows twice.
    aliases = {
        list(tables).index(i): place
        for place, (i, x) in enumerate(blanks.items())
        if rows % width == 0 and i in tables and jax.typeof(tables[i]) == jax.typeof(x)
    }
    results = jax.ffi.ffi_call(built.name, types, input_output_aliases=aliases)(*operands)
    return [result[:rows] for result in results]


def ir(plan: Plan, width: int) -> str:
    """A module whose function `handler` XLA can call, on a batch of at least `width` rows."""
    w = Writer(width)

    def rows(buffers: str, place: int, array: Nodes) -> str:
        """The address of this block's first row in one of XLA's buffers."""
        data = handler.data(w, buffers, place)
        row_bytes = array.size * array.flat[0].dtype.itemsize
        return w.let(f"getelementptr [{row_bytes} x i8], ptr {data}, i64 %row")

    def load(place: int, array: Nodes, wanted: set[int]) -> dict[int, str]:
        address = rows("%args", place, array)
        return transpose.load(w, address, array.flat[0].dtype, array.size, wanted)

    def store(place: int, array: Nodes, columns: Sequence[str]) -> None:
        transpose.store(w, rows("%rets", place, array), array.flat[0].dtype, columns)

    def copy(source: int, place: int, array: Nodes) -> None:
        old, new = rows("%args", source, array), rows("%rets", place, array)
        size = width * array.size * array.flat[0].dtype.itemsize
        w.declarations["declare ptr @memcpy(ptr, ptr, i64)"] = None
        call = f"call ptr @memcpy(ptr {new}, ptr {old}, i64 {size})"
        w.choose(w.let(f"icmp ne ptr {old}, {new}"), lambda: w.let(call))

    return handler.around(w, emit(w, plan, load, store, copy), width, len(plan.schedule))


def register(name: str, code: bytes) -> None:
    """Makes the function `handler` in an object file the FFI target `name`, once."""
    with _REGISTRATION:
        _register(name, code)


@functools.cache
def _register(name: str, code: bytes) -> None:
    address = machine.load(code, "handler", mailboxes=_mailboxes())
    function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(address)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(function), platform="cpu")


@functools.cache
def _mailboxes() -> int:
    return machine.load(machine.compile_ir(handler.MAILBOXES, machine.host()), "mailboxes")
