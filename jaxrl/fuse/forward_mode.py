"""Marks a value whose derivative has no transpose, so that the error can say why."""

from typing import NoReturn

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

MARK = core.Primitive("forward_mode_only")


def forward_mode_only(x: jax.Array, reason: str) -> jax.Array:
    """`x`, such that a reverse derivative through it raises with `reason`."""
    return MARK.bind(x, reason=reason)


def _refuse(*_: object, reason: str) -> NoReturn:
    raise NotImplementedError(reason)


MARK.def_impl(lambda x, reason: x)
MARK.def_abstract_eval(lambda x, reason: x)
mlir.register_lowering(MARK, lambda context, x, reason: [x])
batching.defvectorized(MARK)
ad.deflinear2(MARK, _refuse)
