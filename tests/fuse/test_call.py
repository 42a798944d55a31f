import dataclasses
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.fuse import fuse, machine
from tests.fuse.oracle import assert_matches_vmap, operations


def collatz(n, weights):
    def step(carry):
        n, count = carry
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1

    _, count = jax.lax.while_loop(lambda carry: carry[0] != 1, step, (n, 0))
    return {"count": count, "odd": n % 2 == 1, "scaled": weights * count, "empty": weights[:0]}


FUSED = fuse(collatz)


def arguments(*shape):
    n = 1 + np.arange(np.prod(shape), dtype=np.int32).reshape(shape) % 5000
    return n, np.random.default_rng(0).normal(size=(*shape, 5)).astype(np.float32)


def assert_same(transform, *args):
    jax.tree.map(np.testing.assert_array_equal, transform(FUSED)(*args), transform(collatz)(*args))


@pytest.mark.parametrize("size", [0, 1, 3, 15, 16, 17, 100, 50_001])
def test_any_batch_size(size):
    assert_same(jax.vmap, *arguments(size))


def test_no_batch():
    assert_same(lambda f: f, 27, jnp.ones(5))
    assert_same(jax.jit, 27, jnp.ones(5))


def test_nested_vmap_with_shared_and_moved_axes():
    n, weights = arguments(7)
    assert_same(lambda f: jax.vmap(jax.vmap(f, (0, None)), (None, 1), 1), n, weights[:3].T)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8, 16, 27, 40])
def test_every_column_reaches_its_place(size):
    x = np.arange(35 * size, dtype=np.int32).reshape(35, size)
    assert_matches_vmap(lambda v, odd: (v[::-1], ~odd), x, x % 3 == 0)


def test_a_row_does_not_depend_on_its_neighbours():
    fused = jax.vmap(fuse(lambda x: jax.lax.while_loop(lambda v: v < 9, lambda v: v * 1.1, x)))
    x = np.random.default_rng(0).uniform(0.1, 5, 64).astype(np.float32)
    np.testing.assert_array_equal(fused(x)[::2], fused(x.copy() * np.tile([1, np.nan], 32))[::2])


def test_calls_from_many_threads():
    run, args = jax.jit(jax.vmap(FUSED)), arguments(20_000)
    expected = jax.vmap(collatz)(*args)["count"]
    with ThreadPoolExecutor(8) as pool:
        for counts in pool.map(lambda _: np.asarray(run(*args)["count"]), range(64)):
            np.testing.assert_array_equal(counts, expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
@pytest.mark.parametrize(("features", "width"), [("+sse2", 4), ("+avx,+avx2,+fma", 8)])
def test_narrower_vectors(features, width, monkeypatch):
    if machine.host().width < width:
        pytest.skip("this CPU is too old")
    target = dataclasses.replace(machine.host(), cpu="x86-64", features=features)
    monkeypatch.setattr(machine, "host", lambda: target)
    assert target.width == width
    assert_matches_vmap(lambda n, w: (collatz(n, w), jnp.sin(w), jnp.floor(w)), *arguments(45))


def test_zeros_repeats_and_dead_code_cost_nothing():
    def wasteful(x):
        jnp.exp(x)
        y = jnp.diag(jnp.array([1.0, 0.0, -1.0])) @ x
        return (y[0] - y[2]) * (x[2] + x[0]) + y[1] * jnp.tanh(x[1])

    assert operations(wasteful, jnp.ones(3)) == ["add", "mul"]


def test_the_handler_calls_the_functions_that_xla_declares():
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    functions = re.findall(r"_XLA_FFI_API_STRUCT_FIELD\(XLA_FFI_(\w+)\);", header)
    assert "#define XLA_FFI_API_MAJOR 0" in header
    assert functions[2] == "Error_Destroy"
    assert functions[11:13] == ["ThreadPool_Schedule", "ThreadPool_NumThreads"]
