"""Drops the nodes that no output needs, and orders the rest."""

import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxrl.fuse.graph import Carry, Node, Region
from jaxrl.fuse.skip import Guard, Guarded, Root, find_guards

Item = Node | Region


@dataclasses.dataclass(frozen=True)
class Block:
    """Nodes to jump over if `guard` fails in every lane. Later steps read only `exports`."""

    guard: Guard
    nodes: dict[Node, Guarded]
    exports: list[Node]

    def selects_itself(self, node: Node) -> bool:
        """Whether a node's own operation gives its `otherwise` where the guard fails."""
        while node in self.nodes:
            otherwise = self.nodes[node].otherwise
            if node.op == "select" and node.args[0] is self.guard[0]:
                if not isinstance(otherwise, Node):
                    return otherwise == 0
            elif node.is_real and node.op == "add" and isinstance(otherwise, Node):
                if not self._vanishes(node.args[node.args[0] is otherwise]):
                    return False
            else:
                return False
            node = otherwise
        return True

    def _vanishes(self, term: Node) -> bool:
        if term not in self.nodes:
            return True  # the guard's analysis found it to be zero there
        return self.nodes[term].otherwise == 0 and self.selects_itself(term)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The inputs that are read, and each region's live carries and steps, in order."""

    inputs: list[Node]
    carries: dict[Region, list[Carry]]
    steps: dict[Region, list[Item | Block]]
    seldom: set[Node]  # the inputs that only blocks outside any loop read, and so load themselves

    def __len__(self) -> int:
        steps = (step for steps in self.steps.values() for step in steps)
        return sum(len(step.nodes) if isinstance(step, Block) else 1 for step in steps)


def schedule(results: Sequence[Root]) -> Schedule:
    """Orders depth first from the outputs, so that a value is made just before its first use."""
    outputs = [node for node, _ in results]
    carries = _live_carries(outputs)

    def needs(item: Item) -> Sequence[Item]:
        if isinstance(item, Node):
            return [item.value.region] if item.op == "result" else item.args
        inits, nexts = zip(*((carry.init, carry.next) for carry in carries[item]), strict=True)
        return [*inits, item.enter, *nexts, item.again]

    order: list[Item] = []
    seen: set[Item] = set()
    stack: list[tuple[Item, bool]] = [(node, False) for node in reversed(outputs)]
    while stack:
        item, is_ready = stack.pop()
        if is_ready:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack.extend((need, False) for need in reversed(needs(item)))

    nodes = [item for item in order if isinstance(item, Node)]
    recurring = {node.value for node in nodes if node.op == "param"}
    roots = list(results)
    for region, live in carries.items():
        roots += [(x, None) for x in (region.enter, region.again, *(c.init for c in live))]
        # What no later pass reads, such as the sensors of a substep, matters only in the last.
        last = (region.again, False) if region.is_counted and region.again.args else None
        roots += [(c.next, None if c in recurring else last) for c in live]
    guards = find_guards([node for node in nodes if node.args], roots)
    readers: dict[Item, list[Item | None]] = {item: [] for item in order}
    for node in outputs:
        readers[node].append(None)
    for item in order:
        for need in (*needs(item), *(guards[item].guard[:1] if item in guards else ())):
            readers[need].append(item)

    regions: dict[Any, list[Item]] = defaultdict(list)
    for item in order:
        regions[_home(item)].append(item)
    steps = {region: list(_gather(items, readers, guards)) for region, items in regions.items()}
    inputs = [node for node in nodes if node.op == "input"]

    def is_skippable(reader: Item | None, node: Node) -> bool:
        found = guards.get(reader)  # type: ignore[arg-type]
        is_outside = isinstance(reader, Node) and reader.region.parent is None
        return bool(found and is_outside and node not in (found.otherwise, found.guard[0]))

    seldom = {node for node in inputs if all(is_skippable(x, node) for x in readers[node])}
    return Schedule(inputs, carries, steps, seldom)


def _gather(
    items: Sequence[Item], readers: dict[Item, list[Item | None]], guards: dict[Node, Guarded]
) -> Iterator[Item | Block]:
    """One region's `items` as near to their order as can be, with guarded nodes in blocks."""
    places = {item: place for place, item in enumerate(items)}
    followers = [[places[x] for x in _within(places, readers[item])] for item in items]
    waits = [0] * len(items)
    for follower in (place for group in followers for place in group):
        waits[follower] += 1
    ready: dict[Guard | None, list[int]] = defaultdict(list)

    def offer(place: int) -> None:
        found = guards.get(items[place])  # type: ignore[arg-type]
        heapq.heappush(ready[found.guard if found else None], place)

    def drain(guard: Guard | None) -> Iterator[Item]:
        while ready[guard]:
            place = heapq.heappop(ready[guard])
            yield items[place]
            for follower in followers[place]:
                waits[follower] -= 1
                if not waits[follower]:
                    offer(follower)
        del ready[guard]

    for place in range(len(items)):
        if not waits[place]:
            offer(place)
    while True:
        yield from (item for item in drain(None) if _is_a_step(item))
        if not ready:
            return
        # Sums run through the masks in the order of their making, so this splits the fewest blocks.
        guard = min(filter(None, ready), key=lambda guard: (guard[0].serial, guard[1]))
        nodes = {node: guards[node] for node in drain(guard) if isinstance(node, Node)}
        exports = [node for node in nodes if any(x not in nodes for x in readers[node])]
        yield Block(guard, nodes, exports)


def _is_a_step(item: Item) -> bool:
    return isinstance(item, Region) or bool(item.args) or item.op == "table"


def _within(places: dict[Item, int], readers: Iterable[Item | None]) -> Iterator[Item]:
    """For each reader, itself or the region around it that is among `places`, if there is one."""
    for reader in readers:
        while reader and reader not in places:
            reader = _home(reader)
        if reader:
            yield reader


def _home(item: Item) -> Region | None:
    return item.region if isinstance(item, Node) else item.parent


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
