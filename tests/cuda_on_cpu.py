"""Runs the CUDA back end with no GPU: the same IR and launch, with a loop over the threads."""

import ctypes
import dataclasses
import re
import shutil
import subprocess

import jax
import numpy as np
import pytest
from jax.interpreters import mlir

from jaxrl.fuse import cpu, cuda, kernel, machine

REGISTERS = ("ctaid", "ntid", "tid")


def compile_for_host(plan):
    """The special registers become arguments. Nothing else in the IR is particular to a GPU."""
    ir, scratch = cuda.ir(plan)
    ir = ir.replace(" addrspace(1)", "").replace("addrspacecast", "bitcast")
    arguments = "".join(f"i32 %{name}, " for name in REGISTERS)
    ir = ir.replace("ptx_kernel void @fused(", f"void @fused({arguments}")
    ir = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"add i32 %\1, 0", ir)
    return machine.compile_ir(ir, machine.host()).hex().encode(), scratch


def ffi_call(target, types, *, custom_call_api_version, legacy_backend_config):
    settings = dict(re.findall(r'(\w+) = "?([^,"}]+)', legacy_backend_config))
    address = machine.load(bytes.fromhex(settings["kernel_data"]), settings["name"])
    blocks, threads = int(settings["grid_x"]), int(settings["block_x"])

    def launch(*operands):
        # The margin shows a write past the end.
        results = [np.full(x.size + 64, 7, x.dtype) for x in types]
        spare = np.full(results[-1].size + 64, 7, np.uint8)  # XLA aligns the scratch memory
        results[-1] = spare[-spare.ctypes.data % 64 :][: results[-1].size]
        arrays = [*map(np.ascontiguousarray, operands), *results]
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int] * 3, *[ctypes.c_void_p] * len(arrays))
        function, pointers = signature(address), [array.ctypes.data for array in arrays]
        for block, thread in np.ndindex(blocks, threads):
            function(block, threads, thread, *pointers)
        assert all((x[-64:] == x.dtype.type(7)).all() for x in results)
        return [x[:-64].reshape(kind.shape) for x, kind in zip(results, types, strict=True)]

    return lambda *operands: jax.pure_callback(launch, types, *operands)


def install(monkeypatch):
    """Until the test ends, whatever is lowered for the CPU goes through the CUDA back end."""
    target = dataclasses.replace(machine.host(), compiler="one lane")
    monkeypatch.setattr(cpu, "build", lambda x: kernel.fetch(x, target, compile_for_host))
    monkeypatch.setattr(cpu, "launch", cuda.launch)
    monkeypatch.setattr(jax.ffi, "ffi_call", ffi_call)


def launches(function, *args):
    """The attributes of each kernel launch in `function`, lowered for CUDA and parsed by MLIR."""
    module = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).compiler_ir()
    found = []

    def visit(operation):
        attributes = operation.attributes
        if "call_target_name" in attributes and "ptx" in attributes["call_target_name"].value:
            parsed = mlir.ir.Attribute.parse(attributes["backend_config"].value, module.context)
            found.append({item.name: item.attr.value for item in parsed})
        return mlir.ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def assemble(ptx, folder):
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    (folder / "kernel.ptx").write_text(ptx)
    subprocess.run(["ptxas", "--gpu-name=sm_90", "kernel.ptx"], cwd=folder, check=True)
    assert (folder / "elf.o").stat().st_size
