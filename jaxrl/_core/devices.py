"""What the computation runs on."""

import os

import jax


def platform() -> str:
    """That of JAX's default device: "cpu", "gpu" or "tpu"."""
    device = jax.default_device.value or jax.default_backend()
    return device if isinstance(device, str) else str(device.platform)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
