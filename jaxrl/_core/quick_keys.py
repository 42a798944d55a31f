"""Random keys for programs that would otherwise spend most of their time compiling Threefry.

On a CPU, each draw from JAX's default keys is a loop that takes half a second to compile, and ten
times as long to run as a hash that fuses with its neighbours. These keys use such a hash. That is
ample for minibatches and Monte Carlo, and is not meant for streams of over 2**32 numbers a key.
"""

import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

# Shifts and multipliers of low bias, from Chris Wellons's search for 32-bit permutations.
_ROUNDS = (17, 0xED5AD4BB), (11, 0xAC4C1B51), (15, 0x31848BAB)
_BITS, _SPLIT, _FOLD = 0, 2, 4  # the first of each operation's two streams


def of(key: jax.Array) -> jax.Array:
    """A quick key that depends on all of `key`, which may be of any kind."""
    words = jax.random.key_data(key).ravel()
    first, second = words[0], words[-1]
    for word in words[1:-1]:
        first = _permute(first) ^ word
    return wrap(_pair(jnp.stack([first, second]), first, _FOLD))


def wrap(data: jax.Array) -> jax.Array:
    """The quick key whose `jax.random.key_data` that is."""
    return jax.random.wrap_key_data(data, impl=_IMPL)


def _permute(x: jax.Array) -> jax.Array:
    for shift, multiplier in _ROUNDS:
        x = (x ^ (x >> shift)) * np.uint32(multiplier)
    return x ^ (x >> 14)


def _hash(key: jax.Array, counts: jax.Array, stream: np.uint32 | jax.Array) -> jax.Array:
    return _permute(_permute(counts + key[0]) ^ (key[1] + stream * np.uint32(_ROUNDS[0][1])))


def _counts(shape: tuple[int, ...]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _pair(key: jax.Array, counts: jax.Array, stream: int) -> jax.Array:
    """[..., 2]: a new key for each of `counts`."""
    streams = stream + _counts((1,) * counts.ndim + (2,))
    return _hash(key, counts[..., None], streams)


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    bits = _hash(key, _counts(shape), np.uint32(_BITS)).astype(f"uint{width}")
    return bits if width <= 32 else bits << 32 | _hash(key, _counts(shape), np.uint32(_BITS + 1))


_IMPL = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(of(jax.random.key(seed))),
    split=lambda key, shape: _pair(key, _counts(shape), _SPLIT),
    random_bits=_bits,
    fold_in=lambda key, data: _pair(key, jnp.asarray(data, jnp.uint32), _FOLD),
    name="jaxrl_quick",
    tag="quick",
)
