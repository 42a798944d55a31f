"""The CUDA back end: a thread for each example, in PTX that XLA launches.

Buffers hold a column of the batch at a time, so neighbouring threads touch neighbouring words.
Tables are in one more buffer, of which each thread has a stretch. A thread's own memory would be
reserved for as many threads as the card can hold.
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.fuse import kernel, machine
from jaxrl.fuse.emit import emit
from jaxrl.fuse.graph import BOOL, Nodes, UnsupportedError
from jaxrl.fuse.ir import Writer
from jaxrl.fuse.kernel import Kernel, Plan
from jaxrl.fuse.program import Program

# The driver compiles this PTX for any later card. Turing is the oldest that CUDA 13 supports.
TARGET = machine.Target("nvptx64-nvidia-cuda", "sm_75", "+ptx70")

_LAUNCH = "__gpu$xla.gpu.ptx"  # internal to XLA, and so without a promise of stability
_THREADS = 32  # one warp a block, to spread a few thousand examples over all the multiprocessors
_BYTE = np.dtype(np.uint8)


def build(program: Program) -> Kernel:
    def compile_plan(plan: Plan) -> tuple[bytes, int]:
        text, scratch = ir(plan)
        return machine.compile_ir(text, TARGET), scratch

    return kernel.fetch(program, TARGET, compile_plan)


def launch(
    built: Kernel, rows: int, tables: Mapping[int, jax.Array], blanks: Mapping[int, jax.Array]
) -> Sequence[jax.Array]:
    """Results like `blanks`, from `tables`."""
    ptx = built.code.decode().replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    attributes = (  # in MLIR's syntax
        f'{{name = "fused", kernel_type = "ptx", kernel_data = "{ptx}", shared_mem_bytes = 0, '
        f"grid_x = {-(-rows // _THREADS)}, grid_y = 1, grid_z = 1, "
        f"block_x = {_THREADS}, block_y = 1, block_z = 1}}"
    )
    types = [jax.ShapeDtypeStruct((x.size // rows, rows), x.dtype) for x in blanks.values()]
    types.append(jax.ShapeDtypeStruct((rows, built.scratch or 1), _BYTE))
    call = jax.ffi.ffi_call(
        _LAUNCH, types, custom_call_api_version=1, legacy_backend_config=attributes
    )
    *results, _ = call(jnp.int32(rows), *(x.reshape(rows, -1).T for x in tables.values()))
    return [y.T.reshape(x.shape) for x, y in zip(blanks.values(), results, strict=True)]


def ir(plan: Plan) -> tuple[str, int]:
    """A kernel `fused`, and the bytes of scratch memory that each of its threads needs.

    It takes pointers to the number of rows, each input, each output and that memory.
    """
    w = Writer(width=1)
    block, size, thread = (
        w.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.x", "")
        for register in ("ctaid", "ntid", "tid")
    )
    row = w.let(f"add i32 {w.let(f'mul i32 {block}, {size}')}, {thread}")
    rows = w.let("load i32, ptr addrspace(1) %rows")
    w.do(f"br i1 {w.let(f'icmp ult i32 {row}, {rows}')}, label %compute, label %spare")
    w.begin("spare")
    w.do("ret void")
    w.begin("compute")
    row, rows = (w.let(f"zext i32 {x} to i64") for x in (row, rows))

    def element(buffer: str, array: Nodes, column: int) -> tuple[str, str]:
        """The type in memory of this thread's element of a column, and where it is."""
        dtype = _BYTE if array.flat[0].dtype == BOOL else array.flat[0].dtype
        kind = w.vector_type(dtype)
        index = w.let(f"add i64 {w.let(f'mul i64 {rows}, {column}')}, {row}")
        address = w.let(f"getelementptr {kind}, ptr addrspace(1) {buffer}, i64 {index}")
        return kind, f"ptr addrspace(1) {address}, align {dtype.itemsize}"

    def load(place: int, array: Nodes, wanted: set[int]) -> dict[int, str]:
        columns = {}
        for column in sorted(wanted):
            kind, address = element(f"%in{place}", array, column)
            columns[column] = value = w.let(f"load {kind}, {address}")
            if array.flat[0].dtype == BOOL:
                columns[column] = w.let(f"icmp ne {kind} {value}, zeroinitializer")
        return columns

    def store(place: int, array: Nodes, columns: Sequence[str]) -> None:
        for column, value in enumerate(columns):
            kind, address = element(f"%out{place}", array, column)
            if array.flat[0].dtype == BOOL:
                value = w.let(f"zext {w.vector_type(BOOL)} {value} to {kind}")
            w.do(f"store {kind} {value}, {address}")

    def copy(source: int, place: int, array: Nodes) -> None:
        store(place, array, list(load(source, array, set(range(array.size))).values()))

    line = len(w.lines)
    scratch = emit(w, plan, load, store, copy)
    w.lines[line:line] = [
        f"  %stretch = getelementptr [{scratch} x i8], ptr addrspace(1) %memory, i64 {row}",
        "  %scratch = addrspacecast ptr addrspace(1) %stretch to ptr",
    ]
    if any(x.startswith("declare") and "@llvm." not in x for x in w.declarations):
        raise UnsupportedError(
            "On a GPU, a fused kernel has functions such as sin and exp only in float32. "
            "For float64, use engine='mjx'."
        )
    inputs = (f"%in{place}" for place in range(len(plan.inputs)))
    outputs = (f"%out{place}" for place in range(len(plan.outputs)))
    pointers = ", ".join(f"ptr addrspace(1) {x}" for x in ("%rows", *inputs, *outputs, "%memory"))
    return w.function(f"ptx_kernel void @fused({pointers})"), scratch
