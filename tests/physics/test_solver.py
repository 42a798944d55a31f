import itertools

import jax
import numpy as np

from jaxrl.physics.solver import Problem, solve


def by_enumeration(mass, force, jacobian, stiffness, reference, is_equality):
    """Tries every active set in float64, and keeps the one that agrees with its own solution."""
    for choice in itertools.product([False, True], repeat=len(reference)):
        weighted = jacobian.T * stiffness * np.array(choice)
        solution = np.linalg.solve(mass + weighted @ jacobian, force + weighted @ reference)
        if np.array_equal(is_equality | (jacobian @ solution < reference), choice):
            return solution
    raise AssertionError("a strictly convex problem has a minimum")


def test_random_stiff_problems_from_poor_guesses():
    rng, count = np.random.default_rng(0), 300
    roots = rng.normal(size=(count, 4, 6))
    problems = Problem(
        roots @ roots.swapaxes(1, 2),
        rng.normal(size=(count, 4)) * 10,
        rng.normal(size=(count, 7, 4)),
        10 ** rng.uniform(-1, 3, (count, 7)),
        rng.normal(size=(count, 7)),
        rng.random((count, 7)) < 0.1,
    )
    actual = jax.jit(jax.vmap(solve))(problems, rng.normal(size=(count, 4)) * 30)
    expected = [by_enumeration(*problem) for problem in zip(*problems, strict=True)]
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)
