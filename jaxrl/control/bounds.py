"""Reads the bounds of specs, and maps values from one range to another."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

UNBOUNDED = 1e10  # what MuJoCo reports for an actuator with no control range

Range = tuple[np.ndarray, np.ndarray]


def bounds_of(spec: specs.Array) -> Range:
    """`(low, high)` with the spec's shape and type. Floats are infinite where it has no bound."""
    low: Any
    high: Any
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


def rescale(value: jax.Array, source: Range, target: Range) -> jax.Array:
    """The affine map of `source` onto `target`. Rounding takes no value inside one outside."""
    (start, end), (low, high) = np.array(source, float), np.array(target, float)
    middles_and_slope = (start + end) / 2, (low + high) / 2, (high - low) / (end - start)
    old_middle, middle, slope = np.array(middles_and_slope, value.dtype)
    mapped = middle + slope * (value - old_middle)

    is_inside = (start.astype(value.dtype) <= value) & (value <= end.astype(value.dtype))
    clipped = jnp.clip(mapped, _round(low, high, value.dtype), _round(high, low, value.dtype))
    # The derivative is the slope even at a bound, where that of `clip` is not.
    kept, fixed = jax.lax.stop_gradient((clipped, mapped))
    return jnp.where(is_inside, kept + (mapped - fixed), mapped)


def _round(bound: np.ndarray, towards: np.ndarray, dtype: Any) -> np.ndarray:
    nearest = bound.astype(dtype)
    is_outside = (nearest - bound) * (towards - bound) < 0
    return np.where(is_outside, np.nextafter(nearest, towards.astype(dtype)), nearest)
