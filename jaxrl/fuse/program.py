"""What a kernel computes: a function of one example's arrays, traced only when it must be."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from jaxrl._core.types import Atom, Jaxpr, PyTree
from jaxrl.fuse import cache

Types = tuple[jax.ShapeDtypeStruct, ...]
Positions = tuple[int, ...]

CALL = core.Primitive("fused_call")
"""Runs `program` for each example. Every operand and result has the leading axes `batch`."""
CALL.multiple_results = True


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A function from arrays to a list of arrays.

    Attributes:
      key: stands for all that decides the function's results, so that a cached kernel can be
        found without tracing. With none, the jaxpr itself is the key.
      encloses: whether this is ordinary code around other programs, which keeps the rules of
        floating point and is differentiated by JAX.
      tangent_of: for a tangent program, the arguments that it was made from.
    """

    function: Callable[..., Sequence[jax.Array]]
    inputs: Types
    outputs: Types
    key: str | None = None
    encloses: bool = False
    tangent_of: tuple[Program, Positions] | None = None
    x64: bool = dataclasses.field(default_factory=lambda: jax.enable_x64.value)
    _traced: list[Jaxpr] = dataclasses.field(default_factory=list, init=False)

    @property
    def jaxpr(self) -> Jaxpr:
        # Not a `cached_property`, whose one lock in Python 3.11 would deadlock with `in_isolation`.
        if not self._traced:
            traced = in_isolation(
                self.x64, lambda: jax.jit(self.function).trace(*self.inputs).lojax.jaxpr
            )
            self._traced.append(prune(traced))
        return self._traced[0]

    @functools.cached_property
    def digest(self) -> str:
        return cache.digest(self.key or _describe(self.jaxpr), self.encloses)

    @property
    def inexact(self) -> Positions:
        """The results that can have a derivative."""
        return tuple(i for i, x in enumerate(self.outputs) if jnp.issubdtype(x.dtype, jnp.inexact))

    def __repr__(self) -> str:
        return f"Program({len(self.inputs)} -> {len(self.outputs)})"


def in_isolation(x64: bool, trace: Callable[[], Any]) -> Any:
    """`trace()`, on a thread of its own, where the caller's mesh and other contexts do not reach.

    A program is traced whenever the cache first lacks it, and must come out the same.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(jax.enable_x64(x64)(trace)).result()


def prune(closed: Jaxpr) -> Jaxpr:
    """A closed jaxpr with the same arguments, and without the equations that nothing reads."""
    used = [True] * len(closed.out_avals)
    jaxpr, _ = partial_eval.dce_jaxpr(closed.jaxpr, used, instantiate=True)
    return core.ClosedJaxpr(jaxpr, closed.consts)


def restrict(
    function: Callable[..., PyTree], args: Sequence[PyTree], moving: Positions
) -> Callable[..., PyTree]:
    """`function` of the arguments at the positions `moving`, with the others as in `args`."""

    def restricted(*values: PyTree) -> PyTree:
        chosen = dict(zip(moving, values, strict=True))
        return function(*(chosen.get(i, arg) for i, arg in enumerate(args)))

    return restricted


@functools.lru_cache(maxsize=256)
def tangent(program: Program, moving: Positions) -> Program:
    """From the arguments and the tangents of `moving`, the tangents of the inexact results."""

    def push(*args: jax.Array) -> list[jax.Array]:
        primals, tangents = args[: len(program.inputs)], args[len(program.inputs) :]
        function = restrict(program.function, primals, moving)
        results = jax.jvp(function, _pick(primals, moving), tangents)[1]
        return list(_pick(results, program.inexact))

    inputs = program.inputs + _pick(program.inputs, moving)
    outputs = _pick(program.outputs, program.inexact)
    key = program.key and cache.digest(program.key, "tangent", moving)
    return Program(push, inputs, outputs, key, tangent_of=(program, moving), x64=program.x64)


@functools.lru_cache(maxsize=256)
def cotangent(program: Program, moving: Positions, given: Positions) -> Program:
    """From the arguments and the cotangents of the results `given`, those of `moving`."""

    def pull(*args: jax.Array) -> list[jax.Array]:
        primals, cotangents = args[: len(program.inputs)], args[len(program.inputs) :]
        function = restrict(lambda *xs: _pick(program.function(*xs), given), primals, moving)
        return list(jax.vjp(function, *_pick(primals, moving))[1](cotangents))

    inputs = program.inputs + _pick(program.outputs, given)
    key = program.key and cache.digest(program.key, "cotangent", moving, given)
    return Program(pull, inputs, _pick(program.inputs, moving), key, x64=program.x64)


def _pick(values: Sequence[PyTree], positions: Positions) -> tuple[PyTree, ...]:
    return tuple(values[i] for i in positions)


def _describe(value: Any) -> object:
    """A value whose `repr` tells jaxprs apart. JAX's own printing leaves out large constants."""
    if isinstance(value, Program):
        return value.digest
    if dataclasses.is_dataclass(value) and isinstance(getattr(value, "program", None), Program):
        return _describe(list(vars(value).values()))  # the plan of a sweep
    if hasattr(value, "eqns"):
        return _describe_jaxpr(getattr(value, "jaxpr", value)), _describe(_consts(value))
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    # Other objects, such as the rules for derivatives, do not reach the kernel.
    return None if callable(value) or " at 0x" in repr(value) else value


def _consts(jaxpr: Any) -> Sequence[object]:
    return getattr(jaxpr, "consts", ())


def _describe_jaxpr(jaxpr: Any) -> object:
    numbers: dict[Any, int] = {}

    def name(atom: Atom) -> Any:
        if hasattr(atom, "val"):
            return _describe(np.asarray(atom.val, atom.aval.dtype))
        return numbers.setdefault(atom, len(numbers)), atom.aval.shape, atom.aval.dtype

    return (
        [name(var) for var in (*jaxpr.constvars, *jaxpr.invars)],
        [
            (
                eqn.primitive.name,
                [name(atom) for atom in (*eqn.invars, *eqn.outvars)],
                _describe(sorted(eqn.params.items())),
            )
            for eqn in jaxpr.eqns
        ],
        [name(atom) for atom in jaxpr.outvars],
    )
