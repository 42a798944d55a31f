"""Turns a scheduled graph into LLVM instructions for one block of examples, a lane each."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from jaxrl.fuse import instructions, memory, shared
from jaxrl.fuse.graph import BOOL, Node, Nodes, Region
from jaxrl.fuse.ir import Writer, splat
from jaxrl.fuse.kernel import Plan
from jaxrl.fuse.schedule import Block, Schedule

_EVERY_LANE = splat(np.True_)


def emit(
    w: Writer,
    plan: Plan,
    load: Callable[[int, Nodes, set[int]], dict[int, str]],
    store: Callable[[int, Nodes, Sequence[str]], None],
    copy: Callable[[int, int, Nodes], None] | None = None,
) -> int:
    """Writes a kernel's body, and returns how many bytes it needs at the pointer `%scratch`.

    `load` and `store` move the columns of a buffer, given its place. `copy` moves those of an
    input to an output.
    """
    places = {number: place for place, number in enumerate(plan.inputs)}

    def load_inputs(nodes: Iterable[Node]) -> dict[object, str]:
        wanted = defaultdict(set)
        for node in nodes:
            wanted[node.value[0]].add(node.value[1])
        return {
            ("input", (number, column)): name
            for number, columns in sorted(wanted.items())
            for column, name in load(places[number], plan.inputs[number], columns).items()
        }

    emitter = _Emitter(w, plan.schedule, load_inputs)
    emitter.names |= load_inputs(x for x in plan.schedule.inputs if x not in plan.schedule.seldom)
    for region in plan.schedule.steps:
        if region.parent is None:
            emitter.run(region, _EVERY_LANE)
    for place, (number, array) in enumerate(plan.outputs.items()):
        write = functools.partial(store, place, array, [emitter.name(x) for x in array.flat])
        if copy and number in plan.changes:
            keep = functools.partial(copy, places[number], place, array)
            w.choose(emitter.anywhere(plan.changes[number]), write, keep)
        else:
            write()
    return emitter.memory.size


class _Emitter:
    def __init__(
        self, w: Writer, plan: Schedule, load: Callable[[Iterable[Node]], dict[object, str]]
    ) -> None:
        self.w = w
        self.plan = plan
        self.load = load
        self.names: dict[object, str] = {}
        steps = [step for steps in plan.steps.values() for step in steps]
        self.conditions = {step.guard[0] for step in steps if isinstance(step, Block)}
        self.memory = memory.Memory(w, (step for step in steps if isinstance(step, Node)))

    def name(self, node: Node) -> str:
        if node.is_const:
            return splat(node.value)
        return self.names[node.op, node.value] if not node.args else self.names[node]

    def anywhere(self, condition: Node) -> str:
        return self.w.let(f"icmp ne i{self.w.width} {self._bits(self.name(condition))}, 0")

    def run(self, region: Region, active: str) -> None:
        """Writes the steps of `region`, for the lanes in the mask `active`."""
        lanes = self._bits(active)
        for step in self.plan.steps.get(region, ()):
            if isinstance(step, Region):
                (self._sweep if step.is_sweep else self._repeat)(step, active)
            elif isinstance(step, Block):
                self._skip(step, lanes)
            else:
                self._write(step)

    def _write(self, node: Node) -> None:
        self.w.limit_block()
        if node.op in memory.OPS:
            self._define(node, self.memory.write(node, self.name))
        elif node.op in shared.OPS:
            self._define(node, shared.write(self.w, node, self.name))
        else:
            self._define(node, instructions.write(self.w, node, [self.name(x) for x in node.args]))

    def _define(self, node: Node, name: str) -> None:
        self.names[node] = name
        if node in self.conditions:  # once, however many loops it is tested in
            self.names["bits", node] = self._bits(name)

    def _skip(self, block: Block, active: str) -> None:
        """Runs a block if any lane needs it. The others get what they would if none did.

        `active` is an integer, with a bit for each lane.
        """
        w, (condition, side) = self.w, block.guard
        body, after = w.fresh("body"), w.fresh("after")
        holds = self.names.get(("bits", condition)) or self._bits(self.name(condition))
        holds = holds if side else w.let(f"xor i{w.width} {holds}, -1")
        before = self._jump_on(w.let(f"and i{w.width} {active}, {holds}"), body, after)

        w.begin(body)
        inputs = {x for node in block.nodes for x in node.args if x in self.plan.seldom}
        loaded = self.load(inputs)
        self.names |= {("input", x.value): loaded["input", x.value] for x in inputs}
        for node in block.nodes:
            self._write(node)
        edges = []
        for node in block.exports:
            otherwise, value, skipped = block.nodes[node].otherwise, self.name(node), "poison"
            while isinstance(otherwise, Node) and otherwise in block.nodes:
                otherwise = block.nodes[otherwise].otherwise
            if otherwise is not None:
                skipped = self.name(otherwise) if isinstance(otherwise, Node) else "zeroinitializer"
                if not block.selects_itself(node):
                    sides = (value, skipped) if side else (skipped, value)
                    value = instructions.select(w, node.dtype, self.name(condition), *sides)
            edges.append((node, skipped, value))
        end = self._leave(after)

        w.begin(after)
        phis = [
            w.let(f"phi {w.vector_type(node.dtype)} [{skipped}, %{before}], [{value}, %{end}]")
            for node, skipped, value in edges
        ]
        for node, phi in zip(block.exports, phis, strict=True):
            self._define(node, phi)

    def _repeat(self, region: Region, active: str) -> None:
        """Runs a region until no lane wants another pass. Lanes that do not keep their values."""
        w, carries, mask = self.w, self.plan.carries[region], self.w.vector_type(BOOL)
        body, after = w.fresh("body"), w.fresh("after")
        types = [mask, *(w.vector_type(carry.init.dtype) for carry in carries)]
        entering = w.let(f"and {mask} {active}, {self.name(region.enter)}")
        firsts = [entering, *(self.name(carry.init) for carry in carries)]
        before = self._leave(body) if region.is_counted else self._jump(entering, body, after)

        w.begin(body)
        phi_line = len(w.lines)
        running, *params = phis = [w.fresh() for _ in firsts]
        self.names.update({("param", c): name for c, name in zip(carries, params, strict=True)})
        self.run(region, running)
        lasts = [w.let(f"and {mask} {running}, {self.name(region.again)}")]
        for carry, param in zip(carries, params, strict=True):
            lasts.append(self.name(carry.next))
            if not region.is_counted:
                lasts[-1] = instructions.select(w, carry.init.dtype, running, lasts[-1], param)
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
            self.names["result", carry] = (
                edge[2] if region.is_counted else w.let(merge(*edge, both=True))
            )

    def _sweep(self, region: Region, active: str) -> None:
        """Runs a region for each of its passes that an active lane takes. It only writes tables."""
        w, passes = self.w, region.enter

        def visit(position: str) -> None:
            body, after = w.fresh("body"), w.fresh("after")
            if passes.is_const:
                index, running = position, active
                self._leave(body)
            else:
                index, lanes = self.memory.entry(passes, position)
                running = w.let(f"and {w.vector_type(BOOL)} {active}, {lanes}")
                self._jump(running, body, after)
            w.begin(body)
            self.names["index", region], self.names["taken", region] = index, running
            self.run(region, running)
            self._leave(after)
            w.begin(after)

        w.loop("0", self.memory.count(passes), visit)

    def _jump(self, lanes: str, if_any: str, if_none: str) -> str:
        """Ends the current block, and returns its label."""
        return self._jump_on(self._bits(lanes), if_any, if_none)

    def _bits(self, lanes: str) -> str:
        return self.w.let(f"bitcast {self.w.vector_type(BOOL)} {lanes} to i{self.w.width}")

    def _jump_on(self, bits: str, if_any: str, if_none: str) -> str:
        w = self.w
        some = w.let(f"icmp ne i{w.width} {bits}, 0")
        w.do(f"br i1 {some}, label %{if_any}, label %{if_none}")
        return w.block

    def _leave(self, target: str) -> str:
        self.w.do(f"br label %{target}")
        return self.w.block
