"""Where compiled code is kept between runs."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import jax


def directory() -> Path:
    """`JAXRL_CACHE_DIR` if it is set, and otherwise `jaxrl` in the user's cache."""
    if chosen := os.environ.get("JAXRL_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxrl")


def enable_compilation_cache() -> None:
    """Turns on JAX's persistent cache, beside jaxrl's kernels, as the commands do.

    A second run of a program then skips XLA's compiling. Call it before anything is compiled. It
    changes JAX's global settings, unless you have chosen a cache yourself.
    """
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    with contextlib.suppress(OSError):  # the kernel cache will say that it cannot be written
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := directory() / "xla").mkdir(mode=0o700, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
