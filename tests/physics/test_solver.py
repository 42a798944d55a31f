import itertools

import jax
import numpy as np
from scipy import optimize

from jaxrl.physics import costs
from jaxrl.physics.solver import Problem, solve
from jaxrl.physics.terms import Dense


def random_problems(rng, count, *constraints):
    roots = rng.normal(size=(count, 4, 6))
    return Problem(roots @ roots.swapaxes(1, 2), rng.normal(size=(count, 4)) * 10, constraints)


def random_rows(rng, *shape):
    return rng.normal(size=(*shape, 4)), rng.normal(size=shape), 10 ** rng.uniform(-1, 3, shape)


def solved(problems, rng):
    """Each problem with its solution, from a poor guess."""
    actual = jax.jit(jax.vmap(solve))(problems, rng.normal(size=problems.force.shape) * 30)
    return [(jax.tree.map(lambda x, i=i: x[i], problems), x) for i, x in enumerate(actual)]


def by_enumeration(mass, force, equality, rows):
    """Tries every active set in float64, and keeps the one that agrees with its own solution."""
    pinned = equality.jacobian.T * equality.cost.stiffness
    mass, force = mass + pinned @ equality.jacobian, force + pinned @ equality.reference
    for choice in itertools.product([False, True], repeat=len(rows.reference)):
        weighted = rows.jacobian.T * rows.cost.stiffness * np.array(choice)
        solution = np.linalg.solve(
            mass + weighted @ rows.jacobian, force + weighted @ rows.reference
        )
        if np.array_equal(rows.jacobian @ solution < rows.reference, choice):
            return solution
    raise AssertionError("a strictly convex problem has a minimum")


def by_the_dual(mass, force, rubbing, *cones):
    """MuJoCo's definition: the best forces within their limits and their friction cones."""
    jacobian = np.vstack([x.jacobian for x in (rubbing, *cones)])
    reference = np.hstack([x.reference for x in (rubbing, *cones)])
    scales = np.array([x.cost.scale for x in cones])
    stiffness = np.hstack(
        [rubbing.cost.stiffness, *(x.cost.stiffness * x.cost.scale**2 for x in cones)]
    )
    response = np.linalg.solve(mass, jacobian.T)
    hessian, slope = jacobian @ response + np.diag(1 / stiffness), force @ response - reference

    def room(forces):
        contacts = forces[2:].reshape(2, 3)
        tangential = np.sum((contacts[:, 1:] / scales[:, 1:]) ** 2, axis=1)
        return contacts[:, 0] - np.sqrt(tangential + 1e-12)

    best = optimize.minimize(
        lambda f: (f @ hessian @ f / 2 + f @ slope, hessian @ f + slope),
        np.array([0.0, 0, 1, 0, 0, 1, 0, 0]),
        jac=True,
        method="SLSQP",
        bounds=[(-limit, limit) for limit in rubbing.cost.limit] + [(None, None)] * 6,
        constraints={"type": "ineq", "fun": room},
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    return np.linalg.solve(mass, force) + response @ best.x


def test_stiff_equalities_and_inequalities():
    rng, count = np.random.default_rng(0), 300
    *pinned, stiffness = random_rows(rng, count, 1)
    equality = Dense(*pinned, costs.Quadratic(stiffness, is_equality=True))
    *limits, stiffness = random_rows(rng, count, 7)
    problems = random_problems(rng, count, equality, Dense(*limits, costs.Quadratic(stiffness)))
    for (mass, force, constraints), actual in solved(problems, rng):
        expected = by_enumeration(mass, force, *constraints)
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


def test_dry_friction_and_elliptic_cones():
    rng, count = np.random.default_rng(0), 60
    *rows, stiffness = random_rows(rng, count, 2)
    terms = [Dense(*rows, costs.FrictionLoss(stiffness, rng.uniform(0.1, 10, (count, 2))))]
    for _ in range(2):
        *rows, stiffness = random_rows(rng, count, 3)
        scale = rng.uniform(0.3, 1.5, (count, 3))
        terms.append(Dense(*rows, costs.Cone(stiffness[:, 0], scale, tolerance=1e-5)))
    problems = random_problems(rng, count, *terms)
    for (mass, force, constraints), actual in solved(problems, rng):
        expected = by_the_dual(mass, force, *constraints)
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)
