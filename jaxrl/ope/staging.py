"""`jit` for programs that take a CPU longer to compile than to run, as an estimate's stages do."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from jaxrl._core import devices, trees

Function = TypeVar("Function", bound=Callable[..., object])

_LEVEL = "xla_backend_optimization_level"
_SMALL = 20_000  # rows


def stage(*static: str, has_loops: bool = False) -> Callable[[Function], Function]:
    """Like `jax.jit`, with less of LLVM's optimising when it is called from Python on a CPU.

    Level 1 compiles in half the time of the default, and runs as fast. Level 0 halves that again,
    and is taken for small arguments, unless the function `has_loops` that do not grow with them.

    Args:
      static: the names of static arguments.
    """

    def decorate(function: Function) -> Function:
        @functools.cache
        def compiled(level: int | None) -> Callable[..., object]:
            options = None if level is None else _options(level)
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            leaves = jax.tree.leaves((args, kwargs))
            # Only the outermost `jit` takes options. Under one, even a constant is traced.
            if trees.is_traced((leaves, jax.lax.neg(0))) or not _may_choose():
                return compiled(None)(*args, **kwargs)
            is_small = all(max(getattr(x, "shape", ()), default=1) <= _SMALL for x in leaves)
            return compiled(0 if is_small and not has_loops else 1)(*args, **kwargs)

        return cast(Function, call)

    return decorate


def _may_choose() -> bool:
    is_chosen = _LEVEL in os.environ.get("XLA_FLAGS", "")
    is_off = jax.config.values["jax_disable_most_optimizations"]
    return devices.platform() == "cpu" and not is_chosen and not is_off


def _options(level: int) -> dict[str, int | bool]:
    wanted = {_LEVEL: level, "xla_cpu_use_fusion_emitters": False}
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: int | bool) -> bool:
    """XLA's options come and go between releases."""
    options: dict[str, Any] = {name: value}
    try:
        jax.jit(jax.lax.neg).lower(0).compile(options)
    except jax.errors.JaxRuntimeError:
        return False
    return True
