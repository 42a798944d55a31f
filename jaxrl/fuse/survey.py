"""Tells from a jaxpr alone whether it can be compiled, and whether it should be."""

import math
from collections.abc import Iterator

import numpy as np
from jax.extend import core

from jaxrl._core.types import Equation, Jaxpr
from jaxrl.fuse.graph import UnsupportedError
from jaxrl.fuse.interpret import RULES, is_empty
from jaxrl.fuse.program import CALL
from jaxrl.fuse.sweeps import SWEEP
from jaxrl.fuse.threefry import held_as

_MOST_OPERATIONS = 100_000  # by a generous count
_MOST_COPIES = 4
_LARGEST_TABLE = 512  # a variable index costs an operation for each element
_CIPHER = 100  # operations for one random word
_INDEXING = ("gather", "scatter", "dynamic")
_QUADRATIC = (*_INDEXING, "dot_general", "sort", "cholesky", "triangular")


def check(closed: Jaxpr) -> None:
    """Raises `UnsupportedError` for whatever the interpreter could not translate."""
    for eqn, _ in _equations(closed.jaxpr):
        name = eqn.primitive.name
        user = f"the primitive {name!r}"
        if name not in RULES:
            raise UnsupportedError(f"{user} is not supported")
        if name == "while" and eqn.params["cond_jaxpr"].out_avals[0].ndim:
            raise UnsupportedError(f"{user} is not supported under an inner vmap")
        if eqn.params.get("num_streams", 1) > 1:
            raise UnsupportedError(f"{user} is not supported with several streams")
        if name == "erf_inv" and eqn.outvars[0].aval.dtype != np.float32:
            raise UnsupportedError(f"{user} is supported only in float32")
        if name == "bitcast_convert_type" and eqn.invars[0].aval.ndim != eqn.outvars[0].aval.ndim:
            raise UnsupportedError(f"{user} must keep the width")
        for atom in (*eqn.invars, *eqn.outvars):
            _check_type(held_as(atom.aval.dtype), user)
    for aval in (*closed.in_avals, *closed.out_avals):
        _check_type(aval.dtype, "an argument or result")
    _check_constants(closed.jaxpr)


def check_is_small(closed: Jaxpr) -> None:
    """Raises `UnsupportedError` if XLA would serve the code around some kernels better."""
    operations, copies = sum(aval.size for aval in closed.in_avals), 0
    for eqn, times in _equations(closed.jaxpr):
        name = eqn.primitive.name
        read, written = (
            max((atom.aval.size for atom in atoms), default=0)
            for atoms in (eqn.invars, eqn.outvars)
        )
        if name.startswith(_INDEXING) and read > _LARGEST_TABLE:
            raise UnsupportedError(f"it indexes an array of {read} elements")
        if eqn.primitive is CALL:
            # Lone calls of a small program mostly repeat each other, and merge.
            times *= math.prod(eqn.params["batch"])
            copies += times if times > 1 or eqn.params["program"].encloses else 0
        work = read * written if name.startswith(_QUADRATIC) else max(read, written)
        operations += times * work * (_CIPHER if name.startswith("random") else 1)
    if copies > _MOST_COPIES:
        raise UnsupportedError(f"it would hold {copies} copies of other kernels")
    if operations > _MOST_OPERATIONS:
        raise UnsupportedError("its arrays are too large")


def _equations(jaxpr: Jaxpr, times: int = 1) -> Iterator[tuple[Equation, int]]:
    """Each equation at any depth, with the number of copies that unrolling may make of it."""
    for eqn in jaxpr.eqns:
        if is_empty(eqn):
            continue
        yield eqn, times
        if eqn.primitive is SWEEP:
            yield from _equations(eqn.params["plan"].program.jaxpr.jaxpr, times)
        for inner in core.jaxprs_in_params(eqn.params):
            yield from _equations(inner, times * _copies(eqn, inner))


def _copies(eqn: Equation, body: Jaxpr) -> int:
    """A scan is unrolled if it has stacked operands or results. Otherwise it stays a loop."""
    if eqn.primitive.name != "scan":
        return 1
    pairs = zip((*eqn.invars, *eqn.outvars), (*body.invars, *body.outvars), strict=True)
    return eqn.params["length"] if any(a.aval.ndim != b.aval.ndim for a, b in pairs) else 1


def _check_constants(jaxpr: Jaxpr) -> None:
    atoms = (*jaxpr.outvars, *(atom for eqn in jaxpr.eqns for atom in eqn.invars))
    for atom in (*jaxpr.constvars, *(atom for atom in atoms if hasattr(atom, "val"))):
        _check_type(atom.aval.dtype, "a constant")
    for inner in core.subjaxprs(jaxpr):
        _check_constants(inner)


def _check_type(dtype: np.dtype, user: str) -> None:
    if not (isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype.char in "fd")):
        raise UnsupportedError(f"{user} uses the type {dtype}, which is not supported")
