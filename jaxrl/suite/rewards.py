"""The Control Suite's soft indicator of a value being within bounds."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._core import messages

# Each is 1 at distance d = 0, and `v` at d = 1. The last three reach 0, and allow v = 0.
_SIGMOIDS: dict[str, Callable[[jax.Array, float], jax.Array]] = {
    "gaussian": lambda d, v: jnp.exp(math.log(v) * d**2),
    "hyperbolic": lambda d, v: 1 / jnp.cosh(d * math.acosh(1 / v)),
    "long_tail": lambda d, v: 1 / (1 + (1 / v - 1) * d**2),
    "reciprocal": lambda d, v: 1 / (1 + (1 / v - 1) * d),
    "tanh_squared": lambda d, v: 1 - jnp.tanh(d * math.atanh(math.sqrt(1 - v))) ** 2,
    "cosine": lambda d, v: (1 + jnp.cos(jnp.minimum(d * math.acos(2 * v - 1), math.pi))) / 2,
    "linear": lambda d, v: jnp.maximum(1 - (1 - v) * d, 0),
    "quadratic": lambda d, v: jnp.maximum(1 - (1 - v) * d**2, 0),
}
_REACH_ZERO = ("cosine", "linear", "quadratic")


def tolerance(
    x: ArrayLike,
    bounds: tuple[ArrayLike, ArrayLike] = (0.0, 0.0),
    margin: ArrayLike = 0.0,
    sigmoid: str = "gaussian",
    value_at_margin: float = 0.1,
) -> jax.Array:
    """A reward with the shape of `x`: 1 within `bounds`, and falling towards 0 outside them.

    Args:
      x: the values to score.
      bounds: `(lower, upper)`, inclusive. They are checked only if they are Python numbers.
      margin: the distance outside them, in the units of `x`, that scores `value_at_margin`.
        With none, everything outside scores 0. It may be traced too.
      sigmoid: gaussian, hyperbolic, long_tail, reciprocal, tanh_squared, cosine, linear or
        quadratic: the shape of the fall.
      value_at_margin: between 0 and 1. The last three sigmoids allow 0.
    """
    lower, upper = bounds
    if isinstance(lower, int | float) and isinstance(upper, int | float) and lower > upper:
        raise ValueError(f"The lower bound {lower} is above the upper bound {upper}.")
    if isinstance(margin, int | float) and margin < 0:
        raise ValueError(f"margin must not be negative, but is {margin}.")
    if sigmoid not in _SIGMOIDS:
        raise ValueError(messages.unknown("sigmoid", sigmoid, _SIGMOIDS))
    if not (0 < value_at_margin < 1 or (value_at_margin == 0 and sigmoid in _REACH_ZERO)):
        raise ValueError(
            f"value_at_margin must be between 0 and 1, not {value_at_margin}. "
            f"It may be 0 only for these sigmoids: {', '.join(_REACH_ZERO)}."
        )

    x, has_margin = jnp.asarray(x, float), jnp.greater(margin, 0)
    distance = jnp.maximum(jnp.maximum(lower - x, x - upper), 0)
    soft = _SIGMOIDS[sigmoid](distance / jnp.where(has_margin, margin, 1), value_at_margin)
    return jnp.where(has_margin, soft, distance == 0)


def gentleness(ctrl: jax.Array) -> jax.Array:
    """A factor on a reward: 1 with no control, and 0.8 with every control at its limit of 1."""
    return (4 + tolerance(ctrl, margin=1, sigmoid="quadratic", value_at_margin=0).mean()) / 5
