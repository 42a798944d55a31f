"""Compiles LLVM IR, and loads machine code for the host into this process."""

import dataclasses
import functools

import llvmlite
import llvmlite.binding as llvm


@dataclasses.dataclass(frozen=True)
class Target:
    """Everything besides the IR that decides the machine code."""

    triple: str
    cpu: str
    features: str
    optimisation: int = 2
    compiler: str = f"llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"

    @property
    def width(self) -> int:
        """The number of float32 lanes in a vector register."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    cpu = llvm.get_host_cpu_name()
    if cpu.startswith("znver"):  # tuning for these adds a pass whose time grows quadratically
        cpu = "x86-64-v4" if "+avx512f" in features else "x86-64-v3"
    return Target(llvm.get_process_triple(), cpu, features)


def compile_ir(ir: str, target: Target) -> bytes:
    """An object file or, for a GPU, PTX. The graph is simplified, so only LLVM's back end runs."""
    # Left to the garbage collector, the context might be freed before its module.
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.triple = target.triple
        module.verify()
        if target.triple.startswith("nvptx"):
            return _machine(target).emit_assembly(module).encode()
        return _machine(target).emit_object(module)


def load(code: bytes, symbol: str, **imports: int) -> int:
    """The address of a symbol in an object file, valid for as long as the process lives."""
    # The older linker may put code and constants too far apart to reach each other, and abort.
    linker = llvm.create_lljit_compiler(_machine(host()), use_jit_link=True)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, place in imports.items():
        builder.import_symbol(name, place)
    library = builder.export_symbol(symbol).link(linker, "kernel")
    address: int = library[symbol]
    # XLA cannot forget a handler, and its threads may outlive the interpreter's clean-up.
    library.detach()
    linker.detach()
    return address


def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, target.optimisation, reloc="pic", codemodel="small"
    )
