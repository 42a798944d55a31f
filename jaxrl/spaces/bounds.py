"""Reads the bounds of specs."""

import jax.numpy as jnp
import numpy as np
from dm_env import specs

from jaxrl._core.types import Array

UNBOUNDED = 1e10  # what MuJoCo reports for an actuator with no control range


def bounds_of(spec: specs.Array) -> tuple[np.ndarray, np.ndarray]:
    """`(low, high)` with the spec's shape and type. Floats are infinite where it has no bound."""
    low: Array
    high: Array
    is_float = jnp.issubdtype(spec.dtype, jnp.floating)
    if isinstance(spec, specs.BoundedArray):
        low, high = spec.minimum, spec.maximum
        if is_float:
            low = np.where(low.astype(float) <= -UNBOUNDED, -np.inf, low)
            high = np.where(high.astype(float) >= UNBOUNDED, np.inf, high)
    elif is_float:
        low, high = -np.inf, np.inf
    elif spec.dtype == bool:
        low, high = False, True
    else:
        low, high = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
    return np.full(spec.shape, low, spec.dtype), np.full(spec.shape, high, spec.dtype)
