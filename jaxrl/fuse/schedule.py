"""Drops the nodes that no output needs, and orders the rest."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence

from jaxrl.fuse.graph import Carry, Node, Region


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The inputs that are read, and each region's live carries and steps, in order."""

    inputs: list[Node]
    carries: dict[Region, list[Carry]]
    steps: dict[Region, list[Node | Region]]

    def __len__(self) -> int:
        return sum(map(len, self.steps.values()))


def schedule(outputs: Sequence[Node]) -> Schedule:
    """Orders depth first from the outputs, so that a value is made just before its first use."""
    carries = _live_carries(outputs)

    def needs(item: Node | Region) -> Iterable[Node | Region]:
        if isinstance(item, Node):
            return [item.value.region] if item.op == "result" else item.args
        inits, nexts = zip(*((carry.init, carry.next) for carry in carries[item]), strict=True)
        return [*inits, item.enter, *nexts, item.again]

    steps: dict[Region, list[Node | Region]] = defaultdict(list)
    seen: set[Node | Region] = set()
    stack: list[tuple[Node | Region, bool]] = [(node, False) for node in reversed(outputs)]
    while stack:
        item, is_ready = stack.pop()
        if is_ready and isinstance(item, Region):
            assert item.parent is not None
            steps[item.parent].append(item)
        elif is_ready and isinstance(item, Node) and item.args:
            steps[item.region].append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack.extend((need, False) for need in reversed(list(needs(item))))
    inputs = [item for item in seen if isinstance(item, Node) and item.op == "input"]
    return Schedule(inputs, carries, steps)


def _live_carries(outputs: Sequence[Node]) -> dict[Region, list[Carry]]:
    carries: dict[Region, list[Carry]] = defaultdict(list)
    seen: set[Node | Carry] = set()
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if node in seen:
            continue
        seen.add(node)
        stack.extend(node.args)
        if node.op in ("param", "result") and (carry := node.value) not in seen:
            seen.add(carry)
            carries[carry.region].append(carry)
            stack += [carry.init, carry.next, carry.region.enter, carry.region.again]
    return {region: live[::-1] for region, live in carries.items()}
