"""Refuses work that cannot fit in memory, before any of it is compiled or allocated."""

import contextlib
import math
from pathlib import Path

import jax
import psutil

from jaxrl._core.types import PyTree

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def size_of(tree: PyTree) -> int:
    """The bytes of a pytree of arrays, or of anything else with shapes and types."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def of_host() -> int:
    """The bytes of this machine's memory, or of its container's if that is less."""
    limits = [psutil.virtual_memory().total]
    for name in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # there is no container, or no limit
            limits.append(int(Path(name).read_text()))
    return min(limits)


def of_device() -> int:
    """The bytes of one of JAX's devices. A CPU has the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or of_host()


def check(needs: dict[str, int], available: int) -> None:
    """Raises `ValueError` if `needs`, the least bytes for each thing, exceed `available` in all.

    The message names the largest, so each key should name the settings that size it.
    """
    if (total := sum(needs.values())) > available:
        raise ValueError(
            f"This needs at least {_gigabytes(total)} of memory, and there are "
            f"{_gigabytes(available)}. Most is for {max(needs, key=needs.__getitem__)}."
        )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size < 10**18 else "a billion GB"
