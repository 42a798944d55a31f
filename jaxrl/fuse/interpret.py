"""Runs a jaxpr that `survey.check` accepts over arrays of nodes, which builds its scalar graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxrl._core.types import Atom, Equation, Jaxpr
from jaxrl.fuse import indexing, linalg, looping, primitives, shared, symmetric, tables, threefry
from jaxrl.fuse.forward_mode import MARK
from jaxrl.fuse.graph import BOOL, INDEX, Carry, Node, Nodes, Region
from jaxrl.fuse.program import CALL, Program
from jaxrl.fuse.simplify import Builder, each, pack
from jaxrl.fuse.sweeps import SWEEP, Sweep, by_vmap
from jaxrl.fuse.tables import Stored

_SMALL_BRANCH = 8  # with no more equations than this, a select is cheaper than a jump
_SHORT_SCAN = 2  # with no more passes than this, a scan is unrolled


def interpret(g: Builder, closed: Jaxpr, *args: Any) -> list[Nodes]:
    """The results of the jaxpr `closed`, which may or may not carry constants, on `args`."""
    return [np.asarray(x, object) for x in _evaluate(g, closed, *args)]


def _evaluate(g: Builder, closed: Jaxpr, *args: Any) -> list[Any]:
    """`interpret`, with the results that are in memory left there."""
    jaxpr: Jaxpr = getattr(closed, "jaxpr", closed)
    consts = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
    values = dict(zip(jaxpr.invars, args, strict=True))

    def read(atom: Atom) -> Any:
        dtype = atom.aval.dtype
        if not isinstance(atom, core.Var):
            return g.array(np.asarray(atom.val, dtype))
        if atom not in values:  # only now, as a model's unread constants may be whole meshes
            values[atom] = g.array(np.asarray(consts[atom], dtype))
        return values[atom]

    for eqn in jaxpr.eqns:
        if is_empty(eqn):
            values.update({var: np.empty(var.aval.shape, object) for var in eqn.outvars})
            continue
        name, operands = eqn.primitive.name, list(map(read, eqn.invars))
        if name not in _TAKE_TABLES:
            operands = [np.asarray(x, object) for x in operands]
        params = eqn.params | {"dtype": threefry.held_as(eqn.outvars[0].aval.dtype)}
        results: Any = RULES[name](g, *operands, **params)
        results = results if eqn.primitive.multiple_results else [results]
        for var, result in zip(eqn.outvars, results, strict=True):
            values[var] = result if isinstance(result, Stored) else np.asarray(result, object)
    return [read(atom) for atom in jaxpr.outvars]


def is_empty(eqn: Equation) -> bool:
    return not eqn.effects and not any(var.aval.size for var in eqn.outvars)


def run_program(g: Builder, program: Program, *args: Nodes) -> list[Nodes]:
    """A task calls the same program on the same state whenever it reads a derived field."""
    key = program, *_flatten(args)
    if key not in g.calls or not all(x.region.is_open for x in _flatten(g.calls[key])):
        with g.real_numbers(not program.encloses):
            g.calls[key] = interpret(g, program.jaxpr, *args)
    return g.calls[key]


def _fused_call(
    g: Builder, *args: Nodes, program: Program, batch: tuple[int, ...], **_: object
) -> list[Nodes]:
    results = [np.empty((*batch, *kind.shape), object) for kind in program.outputs]
    for index in np.ndindex(batch):
        example: Any = (*index, ...)
        values = run_program(g, program, *(arg[example] for arg in args))
        for result, value in zip(results, values, strict=True):
            result[example] = value
    return results


def _sweep(g: Builder, *args: Any, plan: Sweep, **_: object) -> list[Any]:
    if plan.batch_axes:
        arrays = [np.asarray(x, object) for x in args]
        types = (jax.ShapeDtypeStruct(x.shape, x.flat[0].dtype) for x in arrays)
        with jax.enable_x64(plan.program.x64):
            return interpret(
                g, jax.make_jaxpr(functools.partial(by_vmap, plan=plan))(*types), *arrays
            )
    return looping.translate(g, plan, functools.partial(interpret, g, plan.program.jaxpr), *args)


def _add_any(g: Builder, x: Any, y: Any, **params: Any) -> Any:
    """A sum of cotangents, which leaves tables in memory."""
    if isinstance(x, Stored) or isinstance(y, Stored):
        return Stored(g, x.shape, tables.parts_of(x) + tables.parts_of(y))
    return primitives.RULES["add"](g, x, y, **params)


def _flatten(arrays: Sequence[Nodes]) -> list[Node]:
    return [node for array in arrays for node in array.flat]


def _unflatten(nodes: Sequence[Node], like: Sequence[Nodes]) -> list[Nodes]:
    rest = iter(nodes)
    return [pack([next(rest) for _ in array.flat], array.shape) for array in like]


def _result(g: Builder, carry: Carry) -> Node:
    return g.source("result", carry.init.dtype, carry, g.current)


def _loop(
    g: Builder,
    enter: Node,
    body: Callable[[list[Nodes]], tuple[list[Nodes], Node]],
    state: Sequence[Nodes],
    *,
    is_counted: bool = False,
) -> list[Nodes]:
    """Repeats `state, again = body(state)`.

    A zero in the state stays a constant until the body is seen to change it. The body is then
    interpreted afresh, so zeros that persist keep folding inside the loop.
    """
    inits = _flatten(state)
    varies = [not (init.equals(0) and init.dtype.kind == "f") for init in inits]
    while True:
        with g.region(hoist=True) as region:
            carries = [Carry(region, init, init) for init in inits]
            params = [
                g.source("param", carry.init.dtype, carry, region) if variable else carry.init
                for carry, variable in zip(carries, varies, strict=True)
            ]
            updated, region.again = body(_unflatten(params, state))
        nexts = _flatten(updated)
        changed = [new is not old for new, old in zip(nexts, params, strict=True)]
        if all(map(bool.__le__, changed, varies)):
            break
        varies = list(map(bool.__or__, changed, varies))

    region.enter, region.is_counted = enter, is_counted
    for carry, new in zip(carries, nexts, strict=True):
        carry.next = new
    results = [
        _result(g, c) if moved else c.init for c, moved in zip(carries, changed, strict=True)
    ]
    return _unflatten(results, state)


def _while(
    g: Builder, *args: Nodes, cond_nconsts: int, body_nconsts: int, **params: Any
) -> list[Nodes]:
    cond_consts, args = args[:cond_nconsts], args[cond_nconsts:]
    body_consts, init = args[:body_nconsts], [np.asarray(x, object) for x in args[body_nconsts:]]

    def holds(state: list[Nodes]) -> Nodes:
        return interpret(g, params["cond_jaxpr"], *cond_consts, *state)[0]

    def body(state: list[Nodes]) -> tuple[list[Nodes], Node]:
        updated = interpret(g, params["body_jaxpr"], *body_consts, *state)
        return updated, holds(updated).item()

    enter = holds(init)
    return init if enter.item().equals(0) else _loop(g, enter.item(), body, init)


def _scan(
    g: Builder, *args: Nodes, jaxpr: Jaxpr, length: int, reverse: bool, **params: Any
) -> list[Nodes]:
    if "ft_in" in params:  # newer JAX describes the three groups of operands as a tree
        num_consts, num_carry, _ = map(len, params["ft_in"].unpack())
    else:
        num_consts, num_carry = params["num_consts"], params["num_carry"]
    consts, args = args[:num_consts], tuple(np.asarray(x, object) for x in args[num_consts:])
    state, xs = list(args[:num_carry]), args[num_carry:]
    y_avals = jaxpr.out_avals[num_carry:]
    if length > _SHORT_SCAN and not xs and not y_avals:
        return _repeat(g, jaxpr, consts, state, length)

    ys = [np.empty((length, *aval.shape), object) for aval in y_avals]
    for i in range(length)[:: -1 if reverse else 1]:
        results = interpret(g, jaxpr, *consts, *state, *(x[i, ...] for x in xs))
        state = results[:num_carry]
        for y, result in zip(ys, results[num_carry:], strict=True):
            y[i, ...] = result
    return [*state, *ys]


def _repeat(
    g: Builder, jaxpr: Jaxpr, consts: Sequence[Nodes], init: list[Nodes], length: int
) -> list[Nodes]:
    """A scan with only a carry.

    A `cond` in its body is the usual way to write a bounded, differentiable `while`. Such a
    loop ends early, when its carry stops changing: every further pass would do the same.
    """
    may_settle = any(eqn.primitive.name == "cond" for eqn in jaxpr.eqns)

    def body(state: list[Nodes]) -> tuple[list[Nodes], Node]:
        count, *old = state
        new = interpret(g, jaxpr, *consts, *old)
        passes = g("add", count.item(), g.const(1, INDEX))
        again = g("lt", passes, g.const(length, INDEX))
        if may_settle:
            pairs = zip(_flatten(old), _flatten(new), strict=True)
            changes = (g("ne", a, b) for a, b in pairs if a is not b)
            moved = functools.reduce(functools.partial(g, "or"), changes, g.const(False, BOOL))
            again = g("and", again, moved)
        return [pack([passes], ()), *new], again

    start = [g.array(INDEX.type(0)), *init]
    return _loop(g, g.const(True, BOOL), body, start, is_counted=not may_settle)[1:]


def _cond(
    g: Builder, index: Nodes, *args: Nodes, branches: Sequence[Jaxpr], **_: object
) -> list[Nodes]:
    """Runs each large branch only if some lane takes it."""
    which = np.asarray(index, object).item()
    if which.is_const:
        return interpret(g, branches[which.value], *args)

    results = [g.array(np.zeros(x.shape, threefry.held_as(x.dtype))) for x in branches[0].out_avals]
    by_size = sorted(enumerate(branches), key=lambda item: _size(item[1]))
    for rank, (number, branch) in enumerate(by_size):
        taken = g("eq", which, g.like(which, number))
        if _size(branch) > _SMALL_BRANCH:
            with g.region(hoist=False) as region:
                new = _flatten(interpret(g, branch, *args))
            results = _unflatten(_branch(g, region, taken, new, _flatten(results)), results)
        elif rank == 0:
            results = interpret(g, branch, *args)
        else:
            pairs = zip(interpret(g, branch, *args), results, strict=True)
            results = [each(functools.partial(g.select, taken), *pair) for pair in pairs]
    return results


def _branch(
    g: Builder, region: Region, taken: Node, new: list[Node], old: list[Node]
) -> list[Node]:
    """`new`, which `region` computes, where `taken`, and `old` elsewhere."""
    region.enter, region.again = taken, g.const(False, BOOL)
    pairs = list(zip(old, new, strict=True))
    merged = {
        (a, b): _result(g, Carry(region, a, b)) if b.region is region else g.select(taken, b, a)
        for a, b in pairs
    }
    return [merged[pair] for pair in pairs]


def _size(closed: Jaxpr) -> int:
    """The number of equations in a jaxpr and in those inside it. A program counts as many."""
    jaxpr: Jaxpr = getattr(closed, "jaxpr", closed)
    own = sum(1 + _SMALL_BRANCH * (eqn.primitive in (CALL, SWEEP)) for eqn in jaxpr.eqns)
    return own + sum(map(_size, core.subjaxprs(jaxpr)))


def _platform_index(g: Builder, *, platforms: Sequence[Sequence[str] | None], **_: object) -> Nodes:
    matches = (i for i, names in enumerate(platforms) if names is None or "cpu" in names)
    return g.array(INDEX.type(next(matches)))


def _call(parameter: str) -> primitives.Rule:
    return lambda g, *args, **params: _evaluate(g, params[parameter], *args)


_TAKE_TABLES: dict[str, primitives.Rule] = {
    SWEEP.name: _sweep,
    "add_any": _add_any,
    "copy": lambda g, x, **_: x,
    **shared.RULES,
    "stop_gradient": lambda g, x, **_: x,
    "while": _while,
    "scan": _scan,
    "cond": _cond,
    "jit": _call("jaxpr"),
    "closed_call": _call("call_jaxpr"),
    "remat2": _call("jaxpr"),
    "custom_jvp_call": _call("call_jaxpr"),
    "custom_vjp_call": _call("call_jaxpr"),
    "custom_vmap_call": _call("call"),
}
"""The rules whose operands may be `Stored` or `Shared`."""

RULES: dict[str, primitives.Rule] = {
    **primitives.RULES,
    **indexing.RULES,
    **linalg.RULES,
    **threefry.RULES,
    **_TAKE_TABLES,
    CALL.name: _fused_call,
    symmetric.SOLVE.name: symmetric.translate,
    MARK.name: lambda g, x, **_: x,
    "platform_index": _platform_index,
}
