"""The bumpy bowl that the quadruped escapes from."""

import jax
import jax.numpy as jnp
import numpy as np

_BUMP_WIDTH = 2  # metres
_LOWEST_BUMP = 0.15  # as a fraction of the highest


def random_bowl(key: jax.Array, points: int, width: float) -> jax.Array:
    """Heights, [points, points], of a square `width` metres across. The rim is below about 1."""
    count = int(width / _BUMP_WIDTH)
    return bowl(jax.random.uniform(key, (count, count), minval=_LOWEST_BUMP), points)


def bowl(bumps: jax.Array, points: int) -> jax.Array:
    """A ring-shaped ridge, scaled at each point by a smooth surface through the square `bumps`."""
    axis, weights = np.linspace(-1, 1, points), _spline_weights(len(bumps), points)
    radius = np.clip(np.hypot(axis[:, None], axis), 0.04, 1)
    surface = jnp.einsum("ia,ab,jb->ij", weights, bumps, weights, precision="highest")
    return np.sin(np.pi * radius) ** 2 * surface


def _spline_weights(knots: int, points: int) -> np.ndarray:
    """[points, knots]: evenly spaced samples of the cubic spline through values at the knots.

    The values are mirrored at both ends, as `scipy.ndimage.zoom` has them.
    """
    centres = np.arange(-1, knots + 1)
    mirror = np.eye(knots)[[1, *range(knots), knots - 2]]

    def basis(x: np.ndarray) -> np.ndarray:
        gap = np.abs(x[:, None] - centres)
        return (np.maximum(2 - gap, 0) ** 3 - 4 * np.maximum(1 - gap, 0) ** 3) / 6 @ mirror

    return basis(np.linspace(0, knots - 1, points)) @ np.linalg.inv(basis(np.arange(knots)))
