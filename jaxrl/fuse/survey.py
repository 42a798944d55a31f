"""Tells from a jaxpr alone whether it can be compiled, and about how large it would be."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.extend import core

from jaxrl.fuse.graph import UnsupportedError
from jaxrl.fuse.interpret import RULES, is_empty
from jaxrl.fuse.threefry import held_as

_CIPHER = 100  # operations for one random word
_QUADRATIC = ("dot_general", "gather", "scatter", "dynamic", "sort", "cholesky", "triangular")


def check(closed: Any) -> None:
    """Raises `UnsupportedError` for whatever the interpreter could not translate."""
    for eqn, _ in _equations(closed.jaxpr):
        name = eqn.primitive.name
        user = f"the primitive {name!r}"
        if name not in RULES:
            raise UnsupportedError(f"{user} is not supported")
        if name == "while" and eqn.params["cond_jaxpr"].out_avals[0].ndim:
            raise UnsupportedError(f"{user} is not supported under an inner vmap")
        if name == "erf_inv" and eqn.outvars[0].aval.dtype != np.float32:
            raise UnsupportedError(f"{user} is supported only in float32")
        if name == "bitcast_convert_type" and eqn.invars[0].aval.ndim != eqn.outvars[0].aval.ndim:
            raise UnsupportedError(f"{user} must keep the width")
        for atom in (*eqn.invars, *eqn.outvars):
            _check_type(held_as(atom.aval.dtype), user)
    for aval in (*closed.in_avals, *closed.out_avals):
        _check_type(aval.dtype, "an argument or result")
    _check_constants(closed.jaxpr)


def size(closed: Any) -> int:
    """A generous bound on the operations of a checked jaxpr, apart from programs that it calls."""
    total = sum(aval.size for aval in closed.in_avals)
    for eqn, times in _equations(closed.jaxpr):
        read, written = (
            max((atom.aval.size for atom in atoms), default=0)
            for atoms in (eqn.invars, eqn.outvars)
        )
        is_quadratic = eqn.primitive.name.startswith(_QUADRATIC)
        each = _CIPHER if eqn.primitive.name.startswith("random") else 1
        total += times * each * (read * written if is_quadratic else max(read, written))
    return total


def _equations(jaxpr: Any, times: int = 1) -> Iterator[tuple[Any, int]]:
    """Each equation at any depth, with the number of copies that unrolling may make of it."""
    for eqn in jaxpr.eqns:
        if is_empty(eqn):
            continue
        yield eqn, times
        # A scan with only a carry stays a loop.
        length = eqn.params.get("length", 1) if eqn.primitive.name == "scan" else 1
        is_stacked = any(a.aval.shape[:1] == (length,) for a in (*eqn.invars, *eqn.outvars))
        for inner in core.jaxprs_in_params(eqn.params):
            yield from _equations(inner, times * length if is_stacked else times)


def _check_constants(jaxpr: Any) -> None:
    atoms = (*jaxpr.outvars, *(atom for eqn in jaxpr.eqns for atom in eqn.invars))
    for atom in (*jaxpr.constvars, *(atom for atom in atoms if hasattr(atom, "val"))):
        _check_type(atom.aval.dtype, "a constant")
    for inner in core.subjaxprs(jaxpr):
        _check_constants(inner)


def _check_type(dtype: Any, user: str) -> None:
    if not (isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype.char in "fd")):
        raise UnsupportedError(f"{user} uses the type {dtype}, which is not supported")
