"""One contact as a constraint: its reference acceleration, its cost and its Jacobian.

Spatial vectors are MuJoCo's: rotation first, and about the centre of mass of the body's tree.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import contacts, costs, pairs
from jaxrl.physics.collision.geometry import Touch
from jaxrl.physics.layout import Layout
from jaxrl.physics.linalg import dot
from jaxrl.physics.quiet import mjx


class Parameters(NamedTuple):
    """Of each pair of geoms."""

    margin: jax.Array
    friction: jax.Array  # (5,)
    mobility: jax.Array  # the inverse of the mass that the contact feels
    spring: jax.Array
    dampers: jax.Array  # (2,): along the normal, and across it
    solimp: jax.Array  # (5,)


class Row(NamedTuple):
    """`sides` counts the bodies that can move. The last is pushed along the normal."""

    frame: jax.Array  # (3, 3)
    levers: jax.Array  # (sides, 3), or (1, 3) if they are the same
    reference: jax.Array  # (condim,)
    cost: costs.Cost

    def motion(self, bodies: jax.Array) -> jax.Array:
        """(condim,): the relative motion at the contact, from the bodies', (sides, 6)."""
        if len(self.levers) < len(bodies):
            bodies = bodies[1:] - bodies[:1]
        spins, speeds = bodies[:, :3], bodies[:, 3:] + jnp.cross(bodies[:, :3], self.levers)
        relative = (x[-1] - x[0] if len(x) > 1 else x[0] for x in (speeds, spins))
        return jnp.concatenate([dot(self.frame, x) for x in relative])[: len(self.reference)]

    def wrenches(self, force: jax.Array, sides: int) -> jax.Array:
        """(sides, 6): what a force and torque in the contact's frame do to the bodies."""
        force, torque = dot(jnp.pad(force, (0, 6 - len(force))).reshape(2, 3), self.frame)
        torques = torque[None] + jnp.cross(self.levers, force[None])
        both = jnp.hstack([torques, jnp.broadcast_to(force, torques.shape)])
        return jnp.stack([-both[0], both[-1]][-sides:])

    def jacobian(self, dofs: jax.Array, signs: jax.Array) -> jax.Array:
        """(condim, n), for these axes, (n, 6), which move the first body (-1) or the last (1)."""

        def column(dof: jax.Array, sign: jax.Array) -> jax.Array:
            lever = jnp.where(sign < 0, self.levers[:1], self.levers[-1:])
            return sign * self._replace(levers=lever).motion(dof[None])

        return jax.vmap(column, out_axes=1)(dofs, signs)


def parameters(m: mjx.Model, layout: Layout) -> Parameters:
    mj, given = layout.mj, layout.settings
    solimp = np.clip(
        given.solimp,
        [mujoco.mjMINIMP, mujoco.mjMINIMP, mujoco.mjMINVAL, mujoco.mjMINIMP, 1],
        [mujoco.mjMAXIMP, mujoco.mjMAXIMP, np.inf, mujoco.mjMAXIMP, np.inf],
    )
    is_own = given.solreffriction.any(axis=1, keepdims=True) & pairs.is_elliptic(mj)
    across = np.where(is_own, given.solreffriction, given.solref)
    (spring, normal), (_, tangent) = (_gains(mj, x, solimp[:, 1]) for x in (given.solref, across))
    mobility = m.body_invweight0[mj.geom_bodyid[layout.geoms], 0].sum(axis=1)
    known = given.margin, spring, np.column_stack([normal, tangent]), solimp
    margin, *rest = map(jnp.asarray, known)
    return Parameters(margin, _friction(m, layout), mobility, *rest)


def row(
    mj: mujoco.MjModel,
    dim: int,
    touch: Touch,
    given: Parameters,
    is_swapped: jax.Array,
    centres: jax.Array,
    velocities: jax.Array,
) -> Row:
    """`mj_makeConstraint`, given the centres of mass and the velocities of the bodies that move."""
    depth = touch.dist - given.margin
    impedance, friction = _impedance(given.solimp, depth), given.friction[: dim - 1]
    softness = given.mobility * (1 - impedance) / impedance
    if dim > 1 and not pairs.is_elliptic(mj):
        softness *= 2 * friction[0] ** 2 * (1 + friction[0] ** 2) / mj.opt.impratio
    stiffness = 1 / jnp.maximum(softness, mujoco.mjMINVAL)

    cost: costs.Cost = costs.Quadratic(stiffness)
    if dim > 1 and pairs.is_elliptic(mj):
        scale = jnp.append(friction[0] / mj.opt.impratio**0.5, friction)
        cost = costs.Cone(stiffness / scale[0] ** 2, scale, 64 * float(jnp.finfo(scale.dtype).eps))
    elif dim > 1:
        cost = costs.Pyramid(stiffness, friction)

    frame = jnp.where(is_swapped, -contacts.frame(touch), contacts.frame(touch))
    made = Row(frame, touch.pos[None] - centres, jnp.zeros(dim), cost)
    reference = -given.dampers[np.minimum(np.arange(dim), 1)] * made.motion(velocities)
    return made._replace(reference=reference.at[0].add(-given.spring * impedance * depth))


def _gains(mj: mujoco.MjModel, solref: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, ...]:
    """Stiffness and damping, from a time constant and damping ratio, or from their negatives."""
    is_safe = not mj.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_REFSAFE
    time = np.maximum(solref[:, 0], max(2 * mj.opt.timestep * is_safe, mujoco.mjMINVAL))
    natural = 1 / np.maximum((time * solref[:, 1]) ** 2, mujoco.mjMINVAL), 2 / time
    spring, damper = np.where(solref.T > 0, natural, -solref.T)
    return spring / most**2, damper / most


def _impedance(solimp: jax.Array, depth: jax.Array) -> jax.Array:
    least, most, width, middle, power = solimp
    x = jnp.minimum(jnp.abs(depth) / width, 1)
    near, span = jnp.where(x < middle, jnp.stack([x, middle]), 1 - jnp.stack([x, middle]))
    bend = span * (near / span) ** power
    return least + (most - least) * jnp.where(x < middle, bend, 1 - bend)


def _friction(m: mjx.Model, layout: Layout) -> jax.Array:
    """(pairs, 5), from the model as it may have been overridden."""
    mj, geoms = layout.mj, layout.geoms
    first, second = m.geom_friction[geoms.T]
    if mj.opt.fricmix == int(mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC):
        mixed = jnp.sqrt(jnp.maximum(first * second, mujoco.mjMINMU**2))
    else:
        is_least = mj.opt.fricmix == int(mujoco.mjtFricMix.mjFRICMIX_MIN)
        mixed = (jnp.minimum if is_least else jnp.maximum)(first, second)
    lead = np.diff(mj.geom_priority[geoms])
    friction = jnp.where(lead < 0, first, jnp.where(lead > 0, second, mixed))[:, [0, 0, 1, 2, 2]]
    listed = pairs.numbers(mj, geoms)
    friction = friction.at[listed >= 0].set(m.pair_friction[listed[listed >= 0]])
    return jnp.maximum(friction, mujoco.mjMINMU)
