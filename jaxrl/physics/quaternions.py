"""Unit quaternions, with the real part first."""

import jax
import jax.numpy as jnp


def multiply(p: jax.Array, q: jax.Array) -> jax.Array:
    vector = p[0] * q[1:] + q[0] * p[1:] + jnp.cross(p[1:], q[1:])
    return jnp.append(p[0] * q[0] - jnp.sum(p[1:] * q[1:]), vector)


def inverse(q: jax.Array) -> jax.Array:
    return jnp.append(q[0], -q[1:])


def rotate(q: jax.Array, vector: jax.Array) -> jax.Array:
    return vector + 2 * jnp.cross(q[1:], q[0] * vector + jnp.cross(q[1:], vector))
