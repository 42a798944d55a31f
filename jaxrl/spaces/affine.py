"""The affine map from one range onto another, with care for rounding."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.spaces.base import is_traced

Range = tuple[Any, Any]


def rescale(value: jax.Array, source: Range, target: Range) -> jax.Array:
    """Rounding takes no value that is inside `source` outside `target`."""
    start, end, low, high = (jnp.broadcast_to(x, value.shape) for x in (*source, *target))
    unit = (value - middle(start, end)) / radius(start, end)
    mapped = middle(low, high) + radius(low, high) * unit

    # A bound that `inward` moved is one step from the number that stands for it.
    step = jnp.finfo(start.dtype).eps
    is_inside = (start - step * abs(start) <= value) & (value <= end + step * abs(end))
    # The derivative is that of the map even at a bound, where that of `clip` is not.
    kept, fixed = jax.lax.stop_gradient((jnp.clip(mapped, low, high), mapped))
    return jnp.where(is_inside, kept + (mapped - fixed), mapped)


def middle(low: Any, high: Any) -> Any:
    return low / 2 + high / 2


def radius(low: Any, high: Any) -> Any:
    return high / 2 - low / 2


def nearest(bound: Any, dtype: Any) -> Any:
    with np.errstate(over="ignore"):
        return bound.astype(dtype) if is_traced(bound) else np.asarray(bound).astype(dtype)


def inward(bounds: Range, dtype: Any) -> Range:
    """The widest range of `dtype` within `bounds`. In float32, 0.1 is more than a tenth."""

    def round_towards(bound: Any, side: int) -> Any:
        rounded = nearest(bound, dtype)
        if is_traced(bound):
            return rounded
        is_outside = np.isfinite(rounded) & (side * rounded < side * np.asarray(bound, float))
        return np.where(is_outside, np.nextafter(rounded, nearest(side * np.inf, dtype)), rounded)

    return round_towards(bounds[0], 1), round_towards(bounds[1], -1)
