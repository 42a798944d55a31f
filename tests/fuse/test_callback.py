import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.fuse import callback


def summarise(x, shift):
    def fill(results, x, shift):
        results["sum"][...] = x.sum(axis=-1) + shift
        results["positive"][...] = x > 0

    types = {"sum": jnp.zeros(()), "positive": jnp.zeros(x.shape, bool)}
    return callback("summarise", fill, types, x, jnp.asarray(shift))


@pytest.mark.parametrize("batch", [(), (1,), (0,), (2, 5)])
def test_it_fills_a_whole_batch(batch):
    x = np.random.default_rng(0).normal(size=(*batch, 3)).astype(np.float32)
    function = summarise
    for _ in batch:
        function = jax.vmap(function, (0, None))
    results = function(jnp.asarray(x), 2)
    np.testing.assert_allclose(results["sum"], x.sum(axis=-1) + 2, rtol=1e-6)
    np.testing.assert_array_equal(results["positive"], x > 0)


def test_many_threads_may_run_loops_at_once():
    @jax.jit
    def count(x):
        return jax.lax.fori_loop(0, 200, lambda _, x: summarise(x, 1)["sum"][None], x)

    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda i: count(jnp.full(1, float(i))).item(), range(16), timeout=300)
        assert list(results) == list(range(200, 216))


def test_an_error_reaches_the_caller():
    def fail(result, x):
        raise KeyError("é" * 5000 + " the cause")

    with pytest.raises(jax.errors.JaxRuntimeError, match="the cause"):
        jax.block_until_ready(jax.jit(lambda x: callback("fail", fail, x, x))(1.0))


def test_python_can_exit_while_a_program_runs_in_the_background():
    program = """
import threading, jax, jax.numpy as jnp
from jaxrl.fuse import callback
running = threading.Event()
def fill(result, x):
    result[...] = x
    running.set()
def endless(x):
    return jax.lax.while_loop(lambda x: x.sum() < 1, lambda x: callback("id", fill, x, x), x @ x)
threading.Thread(target=jax.jit(endless), args=[jnp.zeros((99, 99))], daemon=True).start()
running.wait()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
