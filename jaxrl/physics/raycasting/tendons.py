"""Spatial tendons as chains of capsules. A slack string hangs in a catenary."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics.raycasting.vectors import dot, unit

_WRAP = mujoco.mjtWrap
_HANGING_PIECES, _NEWTON_STEPS = 12, 6


def wraps(mj: mujoco.MjModel, tendon: int) -> bool:
    """Whether it passes around a geom."""
    straight = _WRAP.mjWRAP_JOINT, _WRAP.mjWRAP_PULLEY, _WRAP.mjWRAP_SITE
    return not np.isin(mj.wrap_type[_path(mj, tendon)], [x.value for x in straight]).all()


def count_pieces(mj: mujoco.MjModel, tendon: int) -> int:
    return _HANGING_PIECES if _string_length(mj, tendon) else len(_links(mj, tendon))


def pieces(mj: mujoco.MjModel, tendon: int, site_xpos: jax.Array, gravity: jax.Array) -> jax.Array:
    """[pieces, 2, 3]: the ends of each."""
    ends = site_xpos[_links(mj, tendon)]
    if not (length := _string_length(mj, tendon)):
        return ends
    points = _hang(ends[0, 0], ends[0, 1], length, -unit(gravity))
    return jnp.stack([points[:-1], points[1:]], axis=1)


def impedance(mj: mujoco.MjModel, tendon: int, site_xpos: jax.Array) -> jax.Array:
    """About that of its limit, which is 0 within its range. MuJoCo tints a plain tendon by it."""
    ends, (low, high) = site_xpos[_links(mj, tendon)], mj.tendon_range[tendon]
    length = jnp.linalg.norm(ends[:, 1] - ends[:, 0], axis=1).sum()
    is_past = mj.tendon_limited[tendon] & ((length < low) | (length > high))
    return is_past * mj.tendon_solimp_lim[tendon, 1]


def _path(mj: mujoco.MjModel, tendon: int) -> range:
    return range(mj.tendon_adr[tendon], mj.tendon_adr[tendon] + mj.tendon_num[tendon])


def _links(mj: mujoco.MjModel, tendon: int) -> np.ndarray:
    """[links, 2]: the sites that follow each other."""
    pairs = map(list, itertools.pairwise(_path(mj, tendon)))
    links = [mj.wrap_objid[x] for x in pairs if (mj.wrap_type[x] == _WRAP.mjWRAP_SITE.value).all()]
    return np.array(links, int).reshape(-1, 2)


def _string_length(mj: mujoco.MjModel, tendon: int) -> float:
    """The length below which it is slack, if nothing but that limits it. Otherwise 0."""
    is_driven = (mj.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON.value) & (
        mj.actuator_trnid[:, 0] == tendon
    )
    resists = mj.tendon_damping[tendon] or mj.tendon_frictionloss[tendon] or is_driven.any()
    has_weight = (
        mj.opt.gravity.any() and not mj.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY
    )
    if resists or not has_weight or (mj.tendon_num[tendon], len(_links(mj, tendon))) != (2, 1):
        return 0
    limits = mj.tendon_range[tendon] * mj.tendon_limited[tendon]
    low, high = mj.tendon_lengthspring[tendon] if mj.tendon_stiffness[tendon] else limits
    return float(high) * (low == 0)


def _hang(start: jax.Array, end: jax.Array, length: float, up: jax.Array) -> jax.Array:
    """[pieces + 1, 3]: points that are evenly spread along the string."""
    rise = dot(end - start, up)
    level = end - start - rise * up
    span = jnp.maximum(jnp.linalg.norm(level), 1e-4 * length)
    # The curve is a cosh(x / a), and z = span / 2a solves sinh(z) = ratio * z.
    ratio = jnp.sqrt(length**2 - rise**2) / span
    z = jnp.minimum(jnp.sqrt(6 * (ratio - 1)), 2 * jnp.log(2 * ratio))
    for _ in range(_NEWTON_STEPS):
        z -= (jnp.log(jnp.sinh(z) / (ratio * z))) / (1 / jnp.tanh(z) - 1 / z)
    a, shares = span / (2 * z), jnp.linspace(0, 1, _HANGING_PIECES + 1)
    arcs = (rise / jnp.tanh(z) - length) / 2 + shares * length  # from the lowest point
    x, y = a * jnp.arcsinh(arcs / a), jnp.hypot(a, arcs)
    hanging = jnp.outer((x - x[0]) / span, level) + jnp.outer(y - y[0], up)
    return start[None] + jnp.where(ratio > 1.001, hanging, jnp.outer(shares, end - start))
