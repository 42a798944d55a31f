"""Vectors of three numbers. Products are sums, which no device rounds as it may a matrix's."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

TINY = 1e-20


def dot(a: ArrayLike, b: ArrayLike) -> jax.Array:
    return jnp.sum(jnp.multiply(a, b))


def unit(vector: jax.Array) -> jax.Array:
    return vector * jax.lax.rsqrt(dot(vector, vector) + TINY)


def to_world(mat: ArrayLike, vector: ArrayLike) -> jax.Array:
    """`mat @ vector`."""
    return jnp.sum(jnp.asarray(mat) * jnp.asarray(vector)[None], axis=1)


def to_local(mat: jax.Array, vector: jax.Array) -> jax.Array:
    """`mat.T @ vector`."""
    return to_world(mat.T, vector)


def frame_along(z: jax.Array) -> jax.Array:
    """[3, 3]: a rotation whose last column is the unit vector `z`."""
    across_x, across_y = (jnp.cross(z, axis) for axis in jnp.eye(3)[:2])
    y = unit(jnp.where(dot(across_x, across_x) > 0.01, across_x, across_y))
    return jnp.stack([jnp.cross(y, z), y, z], axis=1)
