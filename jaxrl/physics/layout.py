"""What is static in a simulation beside MJX's model: its slots for contacts, and its precision."""

import copy
import dataclasses
from typing import Self

import jax
import mujoco
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.physics import pairs, support
from jaxrl.physics.quiet import mjx

_CAPSULE, _CYLINDER = int(mujoco.mjtGeom.mjGEOM_CAPSULE), int(mujoco.mjtGeom.mjGEOM_CYLINDER)

_STIFFEST_IN_FLOAT32 = 1000
"""Of a constraint, relative to the inertia that it acts on. Forces lose as many digits."""


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """Hashes by identity, so that it can be a static argument.

    Attributes:
      mj: the model, with the sensors that MJX is not shown.
      source: [slots], the slot of MJX's that each of ours starts from.
      geoms: [slots, 2], or None if the model caps its contacts, so that a slot's geoms vary.
      is_stiff: whether the constraints must be solved in float64.
    """

    mj: mujoco.MjModel
    source: np.ndarray
    geoms: np.ndarray | None
    is_stiff: bool

    @classmethod
    def of(cls, mj: mujoco.MjModel, m: mjx.Model, d: mjx.Data) -> Self:
        """Given MJX's model for `mj`, and the data from `make_data`."""
        geoms, friction, solimp = _parameters(m, d)
        rubbing = np.clip(friction[:, 0], mujoco.mjMINMU, 1) ** 2 / mj.opt.impratio
        contacts = _stiffness(solimp) / np.where(d._impl.contact.dim > 1, rubbing, 1)
        others = (
            mj.eq_solimp,
            mj.jnt_solimp[mj.jnt_limited > 0],
            mj.dof_solimp[mj.dof_frictionloss > 0],
            mj.tendon_solimp_lim[mj.tendon_limited > 0],
            mj.tendon_solimp_fri[mj.tendon_frictionloss > 0],
        )
        stiffest = np.r_[0, contacts, _stiffness(np.vstack(others))].max()
        is_stiff = bool(stiffest > _STIFFEST_IN_FLOAT32)
        if support.caps_contacts(mj):
            return cls(mj, np.arange(len(geoms)), None, is_stiff)

        kinds = mj.geom_type[geoms]
        copies = pairs.moves(mj)[geoms].any(axis=1).astype(int)
        copies[(kinds == _CAPSULE).all(axis=1)] *= 2  # parallel capsules touch at two points
        copies[(kinds == (_CAPSULE, _CYLINDER)).all(axis=1) & is_repeat(geoms)] = 0
        source = np.repeat(np.arange(len(geoms)), copies)
        return cls(mj, source, geoms[source], is_stiff)

    def resize(self, d: mjx.Data) -> mjx.Data:
        """The data from `make_data`, with our slots and their rows of constraints."""
        old, contact = d._impl, d._impl.contact
        if not old.ncon:
            return d
        dim, first = contact.dim[self.source], contact.efc_address[0]
        is_elliptic = self.mj.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
        counts = dim if is_elliptic else np.maximum(2 * (dim - 1), 1)
        spans = zip(contact.efc_address[self.source], counts, strict=True)
        rows = np.concatenate([np.arange(first), *(np.arange(a, a + n) for a, n in spans)])
        contact = jax.tree.map(lambda x: x[self.source], contact)
        contact = contact.replace(dim=dim, efc_address=first + np.cumsum(counts) - counts)
        names = (x.name for x in old.fields() if x.name.startswith("efc_"))
        by_row = {name: getattr(old, name)[rows] for name in names}
        return d.replace(
            _impl=old.replace(contact=contact, ncon=len(dim), nefc=len(rows), **by_row)
        )


def make_data(mj: mujoco.MjModel) -> mjx.Data:
    """MJX's blank data, with rows for pyramids: among elliptic cones it refuses a `condim` of 1."""
    pyramidal = copy.copy(mj)
    pyramidal.opt.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL
    return mjx.make_data(pyramidal, impl="jax")


def is_repeat(geoms: np.ndarray) -> np.ndarray:
    """[slots]: whether a slot has the geoms of the one before it."""
    return (geoms == np.vstack([[-1, -1], geoms])[:-1]).all(axis=1)


def _parameters(m: mjx.Model, d: mjx.Data) -> list[np.ndarray]:
    """The geoms, friction and `solimp` of each of MJX's slots."""

    def read(m: mjx.Model, d: mjx.Data) -> PyTree:
        contact = mjx.collision(m, d)._impl.contact
        return contact.geom, contact.friction, contact.solimp

    with jax.core.eval_context():
        return [np.asarray(x) for x in jax.jit(read)(m, d)]


def _stiffness(solimp: np.ndarray) -> np.ndarray:
    impedance = np.minimum(solimp[:, :2].max(axis=1, initial=0), mujoco.mjMAXIMP)
    return impedance / (1 - impedance)
