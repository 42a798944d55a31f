"""The state of a MuJoCo simulation and the quantities derived from it, alike on every engine."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import mujoco
from flax import struct

from jaxrl._core import messages
from jaxrl._core.types import PyTree

LARGEST_VALUE = mujoco.mjMAXVAL
"""Beyond this, MuJoCo takes a position, velocity or acceleration to have diverged."""

POSE = ("qpos", "qvel", "mocap_pos", "mocap_quat")
KINEMATIC = (
    "xpos",  # (nbody, 3)
    "xquat",  # (nbody, 4)
    "xmat",  # (nbody, 9)
    "xipos",  # (nbody, 3)
    "geom_xpos",  # (ngeom, 3)
    "geom_xmat",  # (ngeom, 9)
    "site_xpos",  # (nsite, 3)
    "site_xmat",  # (nsite, 9)
    "subtree_com",  # (nbody, 3)
    "cvel",  # (nbody, 6)
    "ncon",  # (), int32
)
"""The derived fields that depend only on the model and on `POSE`."""

Fields = dict[str, jax.Array]


class Deferred(struct.PyTreeNode):
    """Kinematic fields that are computed when they are read.

    They are most of a state's size, and a task reads few of them.
    """

    pose: Fields
    overrides: Fields
    engine: Any = struct.field(pytree_node=False)

    def __getitem__(self, name: str) -> jax.Array:
        compute = functools.partial(self.engine.kinematic, name)
        for _ in self.pose["qpos"].shape[:-1]:
            compute = jax.vmap(compute)
        return compute(self.pose, self.overrides)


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
    sensordata: jax.Array  # (nsensordata,)
    actuator_force: jax.Array  # (nu,)
    qacc: jax.Array  # (nv,)
    qfrc_actuator: jax.Array  # (nv,)
    qfrc_constraint: jax.Array  # (nv,)
    cfrc_ext: jax.Array  # (nbody, 6), as `mj_rnePostConstraint` leaves it
    kinematics: Fields | Deferred  # the fields in `KINEMATIC`

    def __getattr__(self, name: str) -> jax.Array:
        if name not in KINEMATIC:
            raise AttributeError(messages.unknown("field of `physics.data`", name, FIELDS))
        return self.kinematics[name]

    def updated(self, fields: Mapping[str, PyTree]) -> Self:
        """`replace`, which also takes kinematic fields if they are stored."""
        if isinstance(self.kinematics, Deferred):
            return self.replace(**fields)
        stored = {name: fields.get(name, old) for name, old in self.kinematics.items()}
        others = {name: x for name, x in fields.items() if name not in stored}
        return self.replace(**others, kinematics=stored)

    def before_overriding(self, names: Iterable[str], default: Callable[[str], jax.Array]) -> Self:
        """The same data, in the structure that it will have once these fields are overridden."""
        if not isinstance(deferred := self.kinematics, Deferred):
            return self
        added = {name: default(name) for name in names if name not in deferred.overrides}
        return self.replace(kinematics=deferred.replace(overrides=deferred.overrides | added))


STORED = tuple(field.name for field in dataclasses.fields(Data) if field.name != "kinematics")
SETTABLE = STORED[: STORED.index("sensordata")]
SENSED = STORED[len(SETTABLE) :]
FORCES = SENSED[1:]
DERIVED = (*KINEMATIC, *SENSED)
FIELDS = (*SETTABLE, *DERIVED)
INTEGRATED = ("time", "qpos", "qvel", "act", "qacc_warmstart")


def is_bad(*arrays: jax.Array) -> jax.Array:
    """Whether any element is NaN or beyond `LARGEST_VALUE`, as in `mju_isBad`."""
    return ~(jnp.abs(jnp.concatenate(arrays, axis=-1)) <= LARGEST_VALUE).all(axis=-1)
