"""Seeded random programs against `jax.vmap`. They are rich in what the simplifier rewrites."""

import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.fuse.oracle import assert_matches_vmap

CONSTANTS = [[0, 0, 0], [1, 1, 1], [0, 1, -1], [-2, 0, 0.5]]

# Every operation is continuous, and branches read only exact inputs, so rounding cannot jump.
OPERATIONS = [
    lambda a, b, flags: a + b,
    lambda a, b, flags: (a - b) * (b - a),
    lambda a, b, flags: -a * b,
    lambda a, b, flags: -a - b,
    lambda a, b, flags: -a / (2 + b * b),
    lambda a, b, flags: jnp.cross(a, b),
    lambda a, b, flags: jnp.maximum(a, -b),
    lambda a, b, flags: jnp.abs(-a) / -3,
    lambda a, b, flags: jnp.cos(a) * jnp.sin(b),
    lambda a, b, flags: a.at[1].set(a @ b),
    lambda a, b, flags: jnp.roll(a, 1),
    lambda a, b, flags: jnp.where(flags > 1, a, jnp.where(flags > 1, -a, b)),
    lambda a, b, flags: jnp.where(~(flags > 2), a, b),
    lambda a, b, flags: a[flags % 3],
]


def program(seed, values, flags, depth=0):
    rng, values = random.Random(seed), [*values, *(jnp.array(c, float) for c in CONSTANTS)]
    for _ in range(12 >> depth):
        a, b = rng.choice(values), rng.choice(values)
        seeds, flag = (rng.random(), rng.random()), flags[rng.randrange(3)]
        first, second = (
            lambda pair, s=s, outer=tuple(values[:3]): program(s, [*pair, *outer], flags, depth + 1)
            for s in seeds
        )
        kind = rng.randrange(10 if depth < 2 else 7)
        if kind < 7:
            values.append(jnp.clip(rng.choice(OPERATIONS)(a, b, flags), -2, 2))
        elif kind == 7:
            values.extend(lax.cond(flag > 1, first, second, (a, b)))
        else:
            count = flag if kind == 8 else 3
            values.extend(lax.fori_loop(0, count, lambda _, pair, f=first: f(pair), (a, b)))
    return tuple(values) if depth == 0 else (values[-1], rng.choice(values))


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(s, marks=pytest.mark.exhaustive) for s in range(20, 120))]
)
def test_random_program(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, 41, 3)).astype(np.float32)
    flags = rng.integers(0, 4, (41, 3)).astype(np.int32)
    assert_matches_vmap(lambda x, y, f: program(seed, [x, y], f), x, y, flags, tolerance=1e-3)
