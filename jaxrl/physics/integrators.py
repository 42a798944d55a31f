"""`mj_step`: advances the state by one time step."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics import stages
from jaxrl.physics.stages import mjx


def step(m: mjx.Model, d: mjx.Data) -> tuple[mjx.Data, jax.Array, jax.Array]:
    """The next state, and the `qpos` and `qvel` that its derived fields describe."""
    d = stages.forward(m, d)
    if m.opt.integrator == mjx.IntegratorType.RK4:
        return _runge_kutta(m, d)
    is_euler = m.opt.integrator == mjx.IntegratorType.EULER
    return (mjx.euler if is_euler else mjx.implicit)(m, d), d.qpos, d.qvel


def _runge_kutta(m: mjx.Model, start: mjx.Data) -> tuple[mjx.Data, jax.Array, jax.Array]:
    """The classical fourth-order method, with rotations integrated as rotation vectors."""
    dt, undamped = m.opt.timestep, stages.disable(m, mjx.DisableBit.EULERDAMP)

    def advance(speed: jax.Array, qacc: jax.Array, act_dot: jax.Array) -> mjx.Data:
        moved = start.replace(qvel=speed, qacc=jnp.zeros_like(qacc), act_dot=act_dot)
        return mjx.euler(undamped, moved).replace(qvel=start.qvel + dt * qacc)

    speed, d = start.qvel, start
    total = speed, d.qacc, d.act_dot
    for reach, weight in ((0.5, 2), (0.5, 2), (1, 1)):
        moved = advance(reach * speed, reach * d.qacc, d.act_dot)
        act = start.act + reach * dt * d.act_dot  # only the last activation is clamped
        d = stages.forward(m, start.replace(qpos=moved.qpos, qvel=moved.qvel, act=act))
        speed = _rotation_rates(m, reach * dt * speed, d.qvel)
        total = jax.tree.map(lambda x, y, w=weight: x + w * y, total, (speed, d.qacc, d.act_dot))

    speed, qacc, act_dot = (x / 6 for x in total)
    end = advance(speed, qacc, act_dot)
    end = end.replace(qacc=qacc, qacc_warmstart=d.qacc, actuator_force=d.actuator_force)
    return end, d.qpos, d.qvel


def _rotation_rates(m: mjx.Model, turned: jax.Array, qvel: jax.Array) -> jax.Array:
    """`qvel`, with each angular velocity replaced by the rate of its part of `turned`."""
    balls = m.jnt_dofadr[m.jnt_type == mjx.JointType.BALL]
    frees = m.jnt_dofadr[m.jnt_type == mjx.JointType.FREE] + 3
    dofs = np.concatenate([balls, frees])[:, None] + np.arange(3)

    @jax.vmap
    def rate(r: jax.Array, spin: jax.Array) -> jax.Array:
        # The factor is (1 - (x / 2) cot(x / 2)) / x^2 for the angle x, which cancels near zero.
        square = r @ r
        half = jnp.sqrt(jnp.maximum(square, 0.1)) / 2
        series = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))
        factor = jnp.where(square < 0.1, series, (1 - half / jnp.tan(half)) / (2 * half) ** 2)
        return spin + jnp.cross(r, spin / 2 + factor * jnp.cross(r, spin))

    return qvel.at[dofs].set(rate(turned[dofs], qvel[dofs])) if dofs.size else qvel
