"""Turns a scalar graph into LLVM IR that computes one block of examples, a lane each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jaxrl.fuse import handler, instructions, transpose
from jaxrl.fuse.graph import BOOL, Node, Nodes, Region
from jaxrl.fuse.ir import Writer, splat
from jaxrl.fuse.schedule import Schedule, schedule

_EVERY_LANE = splat(np.True_)


def emit(inputs: Sequence[Nodes], outputs: Sequence[Nodes], width: int) -> str:
    """A module whose function `handler` XLA can call, on a batch of at least `width` rows."""
    plan = schedule([node for array in outputs for node in array.flat])
    emitter = _Emitter(Writer(width), plan)
    emitter.load(inputs)
    for region in plan.steps:
        if region.parent is None:
            emitter.run(region, _EVERY_LANE)
    emitter.store(outputs)

    w = emitter.w
    block = ["define internal void @block(ptr %args, ptr %rets, i64 %row) noinline {", *w.lines]
    return "\n".join([*block, "ret void", "}", *w.declarations, handler.source(width, len(plan))])


class _Emitter:
    def __init__(self, w: Writer, plan: Schedule) -> None:
        self.w = w
        self.plan = plan
        self.names: dict[object, str] = {}

    def name(self, node: Node) -> str:
        if node.is_const:
            return splat(node.value)
        return self.names[node.op, node.value] if not node.args else self.names[node]

    def load(self, inputs: Sequence[Nodes]) -> None:
        wanted = defaultdict(set)
        for node in self.plan.inputs:
            wanted[node.value[0]].add(node.value[1])
        for number, columns in sorted(wanted.items()):
            rows = self._rows("%args", number, inputs[number])
            dtype, size = inputs[number].flat[0].dtype, inputs[number].size
            for column, name in transpose.load(self.w, rows, dtype, size, columns).items():
                self.names["input", (number, column)] = name

    def store(self, outputs: Sequence[Nodes]) -> None:
        for number, array in enumerate(outputs):
            columns = [self.name(node) for node in array.flat]
            rows = self._rows("%rets", number, array)
            transpose.store(self.w, rows, array.flat[0].dtype, columns)

    def run(self, region: Region, active: str) -> None:
        """Writes the steps of `region`, for the lanes in the mask `active`."""
        for step in self.plan.steps.get(region, ()):
            if isinstance(step, Region):
                self._repeat(step, active)
            else:
                args = [self.name(arg) for arg in step.args]
                self.names[step] = instructions.write(self.w, step, args)

    def _repeat(self, region: Region, active: str) -> None:
        """Runs a region until no lane wants another pass. Lanes that do not keep their values."""
        w, carries, mask = self.w, self.plan.carries[region], self.w.vector_type(BOOL)
        body, after = w.fresh("body"), w.fresh("after")
        types = [mask, *(w.vector_type(carry.init.dtype) for carry in carries)]
        entering = w.let(f"and {mask} {active}, {self.name(region.enter)}")
        firsts = [entering, *(self.name(carry.init) for carry in carries)]
        before = self._jump(entering, body, after)

        w.begin(body)
        phi_line = len(w.lines)
        running, *params = phis = [w.fresh() for _ in firsts]
        self.names.update({("param", c): name for c, name in zip(carries, params, strict=True)})
        self.run(region, running)
        lasts = [w.let(f"and {mask} {running}, {self.name(region.again)}")]
        for carry, param in zip(carries, params, strict=True):
            new = self.name(carry.next)
            lasts.append(instructions.select(w, carry.init.dtype, running, new, param))
        repeats = not region.again.equals(0)
        end = self._jump(lasts[0], body, after) if repeats else self._leave(after)

        def merge(kind: str, first: str, last: str, *, both: bool) -> str:
            return f"phi {kind} [{first}, %{before}]" + (f", [{last}, %{end}]" if both else "")

        edges = list(zip(types, firsts, lasts, strict=True))
        w.lines[phi_line:phi_line] = [
            f"  {name} = {merge(*edge, both=repeats)}"
            for name, edge in zip(phis, edges, strict=True)
        ]
        w.begin(after)
        for carry, edge in zip(carries, edges[1:], strict=True):
            self.names["result", carry] = w.let(merge(*edge, both=True))

    def _jump(self, lanes: str, if_any: str, if_none: str) -> str:
        """Ends the current block, and returns its label."""
        w = self.w
        bits = w.let(f"bitcast {w.vector_type(BOOL)} {lanes} to i{w.width}")
        some = w.let(f"icmp ne i{w.width} {bits}, 0")
        w.do(f"br i1 {some}, label %{if_any}, label %{if_none}")
        return w.block

    def _leave(self, target: str) -> str:
        self.w.do(f"br label %{target}")
        return self.w.block

    def _rows(self, buffers: str, number: int, array: Nodes) -> str:
        """The address of this block's first row in one of XLA's buffers."""
        data = self.w.let(f"call ptr @data(ptr {buffers}, i64 {number})")
        row_bytes = array.size * array.flat[0].dtype.itemsize
        return self.w.let(f"getelementptr [{row_bytes} x i8], ptr {data}, i64 %row")
