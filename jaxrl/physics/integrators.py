"""`mj_step`: advances the state by one time step."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.fuse import solve_symmetric
from jaxrl.physics import implicit, stages
from jaxrl.physics.layout import Layout
from jaxrl.physics.quiet import mjx

_OF_THE_LAST_STAGE = ("qacc", "actuator_force", "qfrc_actuator", "qfrc_constraint")


def step(m: mjx.Model, d: mjx.Data, layout: Layout) -> tuple[mjx.Data, jax.Array, jax.Array]:
    """The next state, and the `qpos` and `qvel` that its derived fields describe."""
    d = stages.forward(m, d, layout)
    if m.opt.integrator == mjx.IntegratorType.RK4:
        return _runge_kutta(m, d, layout)
    if m.opt.integrator != mjx.IntegratorType.EULER:
        change = implicit.acceleration(m, d, layout.mj)
    elif m.opt.disableflags & mjx.DisableBit.EULERDAMP:
        change = d.qacc
    else:
        damped = mjx.full_m(m, d) + jnp.diag(m.opt.timestep * m.dof_damping)
        change = solve_symmetric(damped, d.qfrc_smooth + d.qfrc_constraint)
    moved = mjx.euler(stages.disable(m, mjx.DisableBit.EULERDAMP), d.replace(qacc=change))
    return moved.replace(qacc=d.qacc, qacc_warmstart=d.qacc), d.qpos, d.qvel


def _runge_kutta(
    m: mjx.Model, start: mjx.Data, layout: Layout
) -> tuple[mjx.Data, jax.Array, jax.Array]:
    """The classical fourth-order method, with rotations integrated as rotation vectors."""
    dt, undamped = m.opt.timestep, stages.disable(m, mjx.DisableBit.EULERDAMP)

    def advance(speed: jax.Array, qacc: jax.Array, act_dot: jax.Array) -> mjx.Data:
        moved = start.replace(qvel=speed, qacc=jnp.zeros_like(qacc), act_dot=act_dot)
        return mjx.euler(undamped, moved).replace(qvel=start.qvel + dt * qacc)

    def stage(rates: PyTree, reach: jax.Array) -> tuple[PyTree, PyTree]:
        speed, qacc, act_dot = (reach * rate for rate in rates)
        moved = advance(speed, qacc, act_dot)
        act = start.act + dt * act_dot  # only the last activation is clamped
        d = stages.forward(m, start.replace(qpos=moved.qpos, qvel=moved.qvel, act=act), layout)
        rates = _rotation_rates(m, dt * speed, d.qvel), d.qacc, d.act_dot
        return rates, (rates, (d.qpos, d.qvel, {x: getattr(d, x) for x in _OF_THE_LAST_STAGE}))

    first = start.qvel, start.qacc, start.act_dot
    _, (later, seen) = jax.lax.scan(stage, first, jnp.array([0.5, 0.5, 1], start.qvel.dtype))
    mean = [(a + 2 * (b + c) + d) / 6 for a, (b, c, d) in zip(first, later, strict=True)]
    qpos, qvel, last = jax.tree.map(lambda x: x[-1], seen)
    return (
        advance(*mean).replace(**last | {"qacc": mean[1], "qacc_warmstart": last["qacc"]}),
        qpos,
        qvel,
    )


def _rotation_rates(m: mjx.Model, turned: jax.Array, qvel: jax.Array) -> jax.Array:
    """`qvel`, with each angular velocity replaced by the rate of its part of `turned`."""
    balls = m.jnt_dofadr[m.jnt_type == mjx.JointType.BALL]
    frees = m.jnt_dofadr[m.jnt_type == mjx.JointType.FREE] + 3
    dofs = np.concatenate([balls, frees])[:, None] + np.arange(3)

    @jax.vmap
    def rate(r: jax.Array, spin: jax.Array) -> jax.Array:
        angle = jnp.sqrt(jnp.maximum(r @ r, 1))
        r *= 1 - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi)) / angle  # the same turn, within pi
        # The factor is (1 - (x / 2) cot(x / 2)) / x^2 for the angle x, which cancels near zero.
        square = r @ r
        half = jnp.sqrt(jnp.maximum(square, 0.1)) / 2
        series = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))
        factor = jnp.where(square < 0.1, series, (1 - half / jnp.tan(half)) / (2 * half) ** 2)
        return spin + jnp.cross(r, spin / 2 + factor * jnp.cross(r, spin))

    return qvel.at[dofs].set(rate(turned[dofs], qvel[dofs])) if dofs.size else qvel
