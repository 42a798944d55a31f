"""Who is above whom in a model's tree of bodies."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics.linalg import take


def subtrees(m: mujoco.MjModel) -> np.ndarray:
    """[nbody, nbody]: whether the column's body is in the row's subtree."""
    members = np.eye(m.nbody, dtype=bool)
    for body in range(m.nbody - 1, 0, -1):
        members[m.body_parentid[body]] |= members[body]
    return members


def movers(m: mujoco.MjModel) -> np.ndarray:
    """[nbody, nv]: whether the degree of freedom moves the body."""
    return subtrees(m)[m.dof_bodyid].T


def subtree_sums(m: mujoco.MjModel, values: jax.Array) -> jax.Array:
    """For each body, the sum of the values, (nbody, ...), of those in its subtree."""
    sums = list(values)
    for body in range(m.nbody - 1, 0, -1):
        sums[m.body_parentid[body]] += sums[body]
    return jnp.stack(sums)


def generalised(m: mujoco.MjModel, dofs: jax.Array, wrenches: jax.Array) -> jax.Array:
    """(nv,): the force of a wrench on each body, (nbody, 6), given `cdof`."""
    return jnp.sum(take(subtree_sums(m, wrenches), m.dof_bodyid) * dofs, axis=1)
