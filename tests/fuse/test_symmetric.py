"""`solve_symmetric`, unrolled, as a loop and under XLA, against NumPy's solver in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.fuse import fuse, solve_symmetric
from tests import cuda_on_cpu

UNROLLED, LOOPED = 6, 37


def systems(n, count=19):
    """Each has its own zeros, and nonsense above the diagonal."""
    rng = np.random.default_rng(n)
    roots = rng.normal(size=(count, n, n)) * (rng.random((count, n, n)) < 1.5 / n)
    matrices, rights = roots @ roots.mT + np.eye(n), rng.normal(size=(count, n))
    expected = np.linalg.solve(matrices, rights[..., None])[..., 0]
    given = np.where(np.tri(n, dtype=bool), matrices, 1e9)
    return np.float32(given), np.float32(rights), expected


@pytest.mark.parametrize("n", [UNROLLED, LOOPED])
@pytest.mark.parametrize("where", ["xla", "cpu", "cuda"])
def test_it_solves_each_system(n, where, monkeypatch):
    if where == "cuda":
        cuda_on_cpu.install(monkeypatch)
    *given, expected = systems(n, 19)
    solve = solve_symmetric if where == "xla" else fuse(lambda a, b: solve_symmetric(a, b))
    np.testing.assert_allclose(jax.jit(jax.vmap(solve))(*given), expected, atol=2e-5)


def test_a_bad_system_spoils_no_other():
    matrices, rights, expected = systems(LOOPED)
    matrices[3] = np.nan
    found = jax.vmap(fuse(solve_symmetric))(matrices, rights)
    np.testing.assert_allclose(np.delete(found, 3, 0), np.delete(expected, 3, 0), atol=2e-5)


def test_its_gradient_is_that_of_a_general_solver():
    def general(matrix, right):
        return jnp.linalg.solve(jnp.tril(matrix) + jnp.tril(matrix, -1).T, right)

    def gradient(solve):
        return jax.grad(lambda *x: jnp.sum(jnp.sin(solve(*x))), (0, 1))(matrices[0], rights[0])

    matrices, rights, _ = systems(UNROLLED)
    for solve in (solve_symmetric, fuse(solve_symmetric)):
        for found, expected in zip(gradient(solve), gradient(general), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)
