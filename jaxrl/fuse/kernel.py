"""Takes a program through the stages that every back end shares, or finds it in the cache."""

import contextlib
import dataclasses
import gc
import json
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jaxrl.fuse import cache, survey
from jaxrl.fuse.graph import Node, Nodes
from jaxrl.fuse.interpret import run_program
from jaxrl.fuse.program import Program
from jaxrl.fuse.schedule import Schedule, schedule
from jaxrl.fuse.simplify import Builder, pack
from jaxrl.fuse.skip import Root


@dataclasses.dataclass(frozen=True)
class Plan:
    """The steps of a kernel, and its buffers by their positions among the program's arrays."""

    inputs: dict[int, Nodes]
    outputs: dict[int, Nodes]
    forwards: dict[int, int]
    changes: dict[int, Node]  # an output equals the input of its number, but where this holds
    schedule: Schedule


@dataclasses.dataclass(frozen=True)
class Kernel:
    """Compiled code, with the arguments that it reads and the results that it writes.

    Any other result is empty, or is in `forwards` with the argument that it equals.
    """

    name: str
    code: bytes
    reads: Sequence[int]
    writes: Sequence[int]
    forwards: Sequence[tuple[int, int]]
    scratch: int  # the bytes that its launch must provide for each example


def fetch(
    program: Program, target: object, compile_plan: Callable[[Plan], tuple[bytes, int]]
) -> Kernel:
    def build() -> bytes:
        with _without_collecting():
            made = plan(program)
            code, scratch = compile_plan(made)
        header = [list(made.inputs), list(made.outputs), list(made.forwards.items()), scratch]
        return json.dumps(header).encode() + b"\n" + code

    key = cache.digest(program.digest, target)
    header, code = cache.fetch(key, build).split(b"\n", 1)
    return Kernel(f"jaxrl_fuse_{key[:24]}", code, *json.loads(header))


def plan(program: Program) -> Plan:
    survey.check(program.jaxpr)
    g = Builder()
    inputs = [_inputs(g, number, kind) for number, kind in enumerate(program.inputs)]
    with np.errstate(all="ignore"):
        results = {i: x for i, x in enumerate(run_program(g, program, *inputs)) if x.size}

    numbers = {tuple(array.flat): number for number, array in enumerate(inputs)}
    forwards = {i: numbers[nodes] for i, x in results.items() if (nodes := (*x.flat,)) in numbers}
    outputs = {i: array for i, array in results.items() if i not in forwards}
    found = {i: _where_changed(x, inputs[i]) for i, x in outputs.items() if i < len(inputs)}
    changes = {i: condition for i, condition in found.items() if condition}
    roots: list[Root] = [(condition, None) for condition in changes.values()]
    for i, array in outputs.items():
        roots += [(node, (changes[i], True) if i in changes else None) for node in array.flat]
    steps = schedule(roots)
    read = sorted({node.value[0] for node in steps.inputs})
    return Plan({number: inputs[number] for number in read}, outputs, forwards, changes, steps)


def _where_changed(new: Nodes, old: Nodes) -> Node | None:
    """Much of an environment's state changes only when an episode ends."""
    if new.shape != old.shape or new.flat[0].op != "select":
        return None
    condition = new.flat[0].args[0]
    pairs = zip(new.flat, old.flat, strict=True)
    return (
        condition
        if all(x.op == "select" and x.args[::2] == (condition, y) for x, y in pairs)
        else None
    )


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Python would search millions of live nodes for garbage, again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _inputs(g: Builder, number: int, kind: jax.ShapeDtypeStruct) -> Nodes:
    nodes = (g.source("input", kind.dtype, (number, column), g.root) for column in range(kind.size))
    return pack(nodes, kind.shape)
