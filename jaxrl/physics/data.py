"""The state of a MuJoCo simulation and the quantities derived from it, alike on every engine."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
from flax import struct

LARGEST_VALUE = mujoco.mjMAXVAL
"""Beyond this, MuJoCo takes a position, velocity or acceleration to have diverged."""


class Data(struct.PyTreeNode):
    """Fields with the names, shapes and meanings that they have in `mujoco.MjData`."""

    # Settable
    time: jax.Array  # ()
    qpos: jax.Array  # (nq,)
    qvel: jax.Array  # (nv,)
    act: jax.Array  # (na,)
    qacc_warmstart: jax.Array  # (nv,)
    ctrl: jax.Array  # (nu,)
    qfrc_applied: jax.Array  # (nv,)
    xfrc_applied: jax.Array  # (nbody, 6)
    mocap_pos: jax.Array  # (nmocap, 3)
    mocap_quat: jax.Array  # (nmocap, 4)

    # Derived
    xpos: jax.Array  # (nbody, 3)
    xquat: jax.Array  # (nbody, 4)
    xmat: jax.Array  # (nbody, 9)
    xipos: jax.Array  # (nbody, 3)
    geom_xpos: jax.Array  # (ngeom, 3)
    geom_xmat: jax.Array  # (ngeom, 9)
    site_xpos: jax.Array  # (nsite, 3)
    site_xmat: jax.Array  # (nsite, 9)
    subtree_com: jax.Array  # (nbody, 3)
    cvel: jax.Array  # (nbody, 6)
    ncon: jax.Array  # (), int32
    sensordata: jax.Array  # (nsensordata,)
    actuator_force: jax.Array  # (nu,)


FIELDS = tuple(field.name for field in dataclasses.fields(Data))
SETTABLE = FIELDS[: FIELDS.index("xpos")]
DERIVED = FIELDS[FIELDS.index("xpos") :]
INTEGRATED = ("time", "qpos", "qvel", "act", "qacc_warmstart")

Fields = dict[str, jax.Array]


def is_wild(*arrays: jax.Array) -> jax.Array:
    """Whether any element is NaN or beyond `LARGEST_VALUE`."""
    return ~(jnp.abs(jnp.concatenate(arrays, axis=-1)) <= LARGEST_VALUE).all(axis=-1)
