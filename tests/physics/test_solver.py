import itertools

import jax
import numpy as np
from scipy import optimize

from jaxrl.physics import costs
from jaxrl.physics.solver import Problem, solve


def random_problems(rng, count, *constraints):
    roots = rng.normal(size=(count, 4, 6))
    return Problem(roots @ roots.swapaxes(1, 2), rng.normal(size=(count, 4)) * 10, constraints)


def random_rows(rng, *shape):
    return rng.normal(size=(*shape, 4)), rng.normal(size=shape), 10 ** rng.uniform(-1, 3, shape)


def solved(problems, rng):
    """Each problem with its solution, from a poor guess."""
    actual = jax.jit(jax.vmap(solve))(problems, rng.normal(size=problems.force.shape) * 30)
    return [(jax.tree.map(lambda x, i=i: x[i], problems), x) for i, x in enumerate(actual)]


def by_enumeration(mass, force, rows):
    """Tries every active set in float64, and keeps the one that agrees with its own solution."""
    for choice in itertools.product([False, True], repeat=len(rows.reference)):
        weighted = rows.jacobian.T * rows.stiffness * np.array(choice)
        solution = np.linalg.solve(
            mass + weighted @ rows.jacobian, force + weighted @ rows.reference
        )
        if np.array_equal(rows.is_equality | (rows.jacobian @ solution < rows.reference), choice):
            return solution
    raise AssertionError("a strictly convex problem has a minimum")


def by_the_dual(mass, force, rubbing, cones):
    """MuJoCo's definition: the best forces within their limits and their friction cones."""
    jacobian, reference, stiffness = (
        np.concatenate([a, b.reshape(-1, *a.shape[1:])])
        for a, b in zip(jax.tree.leaves(rubbing)[:3], jax.tree.leaves(cones)[:3], strict=True)
    )
    response = np.linalg.solve(mass, jacobian.T)
    hessian, slope = jacobian @ response + np.diag(1 / stiffness), force @ response - reference

    def room(forces):
        contacts = forces[2:].reshape(2, 3)
        tangential = np.sum((contacts[:, 1:] / cones.scale[:, 1:]) ** 2, axis=1)
        return contacts[:, 0] - np.sqrt(tangential + 1e-12)

    best = optimize.minimize(
        lambda f: (f @ hessian @ f / 2 + f @ slope, hessian @ f + slope),
        np.array([0.0, 0, 1, 0, 0, 1, 0, 0]),
        jac=True,
        method="SLSQP",
        bounds=[(-limit, limit) for limit in rubbing.limit] + [(None, None)] * 6,
        constraints={"type": "ineq", "fun": room},
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    return np.linalg.solve(mass, force) + response @ best.x


def test_stiff_equalities_and_inequalities():
    rng, count = np.random.default_rng(0), 300
    rows = costs.Quadratic(*random_rows(rng, count, 7), rng.random((count, 7)) < 0.1)
    for (mass, force, constraints), actual in solved(random_problems(rng, count, rows), rng):
        expected = by_enumeration(mass, force, *constraints)
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


def test_dry_friction_and_elliptic_cones():
    rng, count = np.random.default_rng(0), 60
    rubbing = costs.FrictionLoss(*random_rows(rng, count, 2), rng.uniform(0.1, 10, (count, 2)))
    jacobian, reference, stiffness = random_rows(rng, count, 2, 3)
    scale = rng.uniform(0.3, 1.5, (count, 2, 3))
    stiffness = stiffness[..., :1] * (scale / scale[..., :1]) ** 2  # as MuJoCo couples them
    problems = random_problems(
        rng, count, rubbing, costs.EllipticCones(jacobian, reference, stiffness, scale)
    )
    for (mass, force, constraints), actual in solved(problems, rng):
        expected = by_the_dual(mass, force, *constraints)
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)
