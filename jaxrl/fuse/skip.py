"""Finds the work that matters only under some condition, so that it can be jumped over.

Array code switches things off by multiplying them by a mask. Whatever is computed from a masked
value stays zero, a sum that it joins stays as it was, and whatever only those read is not needed
at all. For a contact that no lane has, that is its whole share of the solver.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence

from jaxrl.fuse.graph import COLUMN, ROW, Node

_WORTH_A_JUMP = 24 * 4  # bytes a lane that the operations under one guard compute

Guard = tuple[Node, bool]
"""A condition, and the value of it under which the guarded work is needed."""


@dataclasses.dataclass(frozen=True, slots=True)
class Guarded:
    """Where `guard` fails, a node equals `otherwise`: an operand, 0, or None if it is unread."""

    guard: Guard
    otherwise: Node | int | None


Root = tuple[Node, Guard | None]
"""A node that a buffer or a loop reads, and the guard under which alone it does, if any."""


def find_guards(order: Sequence[Node], roots: Sequence[Root]) -> dict[Node, Guarded]:
    """Guards for operations in topological `order`."""
    # Try both sides of each select. Then repeat, so that no small guard splits a large one.
    sizes: Counter[Guard] = Counter()
    for side in (True, False):
        trial = _assign(order, roots, lambda guard, side=side: guard[1] == side)  # type: ignore[misc]
        for node, found in trial.items():
            sizes[found.guard] += max(node.dtype.itemsize, 4)
    worthy = {guard for guard, size in sizes.items() if size >= _WORTH_A_JUMP}
    return _assign(order, roots, worthy.__contains__) if worthy else {}


def _assign(
    order: Sequence[Node], roots: Sequence[Root], allowed: Callable[[Guard], bool]
) -> dict[Node, Guarded]:
    known: dict[Node, Guarded] = {}
    for node in order:
        if found := _when_masked(node, known) or _when_unselected(node, allowed):
            known[node] = found

    result: dict[Node, Guarded] = {}
    needed: dict[Node, tuple[Guard, ...]] = {}  # by every reader

    def read(node: Node, guards: tuple[Guard, ...]) -> None:
        earlier = needed.setdefault(node, guards)
        if earlier and earlier is not guards:
            needed[node] = tuple(guard for guard in earlier if guard in guards)

    for node, guard in roots:
        read(node, (guard,) if guard and allowed(guard) else ())
    for node in reversed(order):
        shared, own = needed[node], known.get(node)
        if node.dtype in (COLUMN, ROW):  # there is no selecting between two of these
            shared = ()
        shared = tuple(guard for guard in shared if guard[0].region.depth <= node.region.depth)
        for place, arg in enumerate(node.args):
            if shared:  # then only a select can do without an operand
                chosen = _implied((node.args[0], place == 1)) if place and _chooses(node) else ()
                read(arg, (*shared, *filter(allowed, chosen)))
            else:
                is_masked = own and arg is not own.otherwise and arg is not own.guard[0]
                read(arg, _implied(own.guard) if own and is_masked else ())
        if found := Guarded(shared[0], None) if shared else own:
            result[node] = found
            read(found.guard[0], ())
    return result


def _implied(guard: Guard) -> tuple[Guard, ...]:
    """A guard, and those that plainly hold wherever it does."""
    condition, side = guard
    is_masked = side and condition.op == "select" and condition.args[2].equals(0)
    return guard, *(_implied((condition.args[0], True)) if is_masked else ())


def _when_masked(node: Node, known: dict[Node, Guarded]) -> Guarded | None:
    """What `node` becomes when the last mask among its operands is off."""
    masks = {x: known[x].guard for x in node.args if x in known and known[x].otherwise == 0}
    if not masks or (node.op in ("mul", "neg") and node.dtype.kind == "f" and not node.is_real):
        return None
    guard = max(masks.values(), key=lambda guard: guard[0].serial)
    zeros = [x.equals(0) or masks.get(x) == guard for x in node.args]
    if node.op == "select" and zeros[0]:
        return Guarded(guard, 0 if zeros[2] else node.args[2])
    if node.op in ("mul", "and") or (all(zeros) and node.op in _ZERO_AT_ZERO):
        return Guarded(guard, 0)
    if node.op in ("add", "or"):
        return Guarded(guard, node.args[zeros[0]])
    return None


_ZERO_AT_ZERO = frozenset({"add", "or", "neg", "abs", "lt", "ne", "max", "min", "convert"})


def _chooses(node: Node) -> bool:
    return node.op == "select" and node.args[0].op != "taken"  # a sweep has jumped on that already


def _when_unselected(node: Node, allowed: Callable[[Guard], bool]) -> Guarded | None:
    if _chooses(node):
        condition, yes, no = node.args
        for side, otherwise in ((True, no), (False, yes)):
            if allowed((condition, side)):
                return Guarded((condition, side), 0 if otherwise.equals(0) else otherwise)
    return None
