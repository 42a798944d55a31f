"""All of the CUDA back end that can be checked without a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl.fuse import UnsupportedError, fuse
from jaxrl.fuse.simplify import LIBM
from tests import cuda_on_cpu
from tests.fuse.oracle import assert_matches_vmap


def medley(x, n, flags):
    halved = lax.while_loop(lambda v: v.sum() > 1, lambda v: v / 2, jnp.exp(x))
    functions = [getattr(lax, op)(*[x[0, 0]] * (1 + (op in ("pow", "atan2")))) for op in LIBM]
    return halved, n // 3, flags ^ (x[0] > 0.5), jnp.stack(functions), x


def arguments(rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 0.9, (rows, 2, 3)).astype(np.float32)
    return x, np.arange(rows, dtype=np.int32) - 5, rng.random((rows, 3)) < 0.5


@pytest.mark.parametrize("rows", [1, 32, 75])
def test_threads_compute_what_vmap_does(rows, monkeypatch):
    cuda_on_cpu.install(monkeypatch)
    assert "callback" in jax.jit(jax.vmap(fuse(medley))).lower(*arguments(rows)).as_text()
    assert_matches_vmap(medley, *arguments(rows))


def test_the_call_lowers_and_its_ptx_assembles(tmp_path):
    (launch,) = cuda_on_cpu.launches(jax.vmap(fuse(medley)), *arguments(75))
    assert launch["grid_x"] * launch["block_x"] == 96
    assert launch["kernel_data"].count(".param .u64") == 1 + 3 + 4 + 1  # rows, in, out, scratch
    assert ".approx" not in launch["kernel_data"]
    cuda_on_cpu.assemble(launch["kernel_data"], tmp_path)


def test_float64_functions_are_refused():
    with jax.enable_x64(), pytest.raises(UnsupportedError, match="engine='mjx'"):
        cuda_on_cpu.launches(fuse(jnp.sin), 1.0)


def test_other_accelerators_are_refused():
    with pytest.raises(UnsupportedError, match="engine='mjx'"):
        jax.jit(fuse(jnp.sin)).trace(1.0).lower(lowering_platforms=("tpu",))
