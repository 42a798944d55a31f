"""The affine map from one range onto another, with care for rounding."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrl._core.trees import is_traced
from jaxrl._core.types import Array

Range = tuple[Array, Array]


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


def middle(low: Array, high: Array) -> Array:
    return low / 2 + high / 2


def radius(low: Array, high: Array) -> Array:
    return high / 2 - low / 2


def nearest(bound: Array, dtype: DTypeLike) -> Array:
    with np.errstate(over="ignore"):
        return bound.astype(dtype) if is_traced(bound) else np.asarray(bound).astype(dtype)


def inward(bounds: Range, dtype: DTypeLike) -> Range:
    """The widest range of `dtype` within `bounds`. In float32, 0.1 is more than a tenth."""

    def round_towards(bound: Array, side: int) -> Array:
        rounded = nearest(bound, dtype)
        if is_traced(bound):
            return rounded
        is_outside = np.isfinite(rounded) & (side * rounded < side * np.asarray(bound, float))
        return np.where(is_outside, np.nextafter(rounded, nearest(side * np.inf, dtype)), rounded)

    return round_towards(bounds[0], 1), round_towards(bounds[1], -1)
