"""What is static in a simulation beside MJX's model: its slots for contacts, and its precision.

Each pair of geoms has a slot for every contact that it can have, so none is ever dropped.
"""

import dataclasses
import functools
from collections import defaultdict
from typing import NamedTuple, Self

import mujoco
import numpy as np

from jaxrl.physics import colliders, pairs
from jaxrl.physics.colliders import Routine

_STIFFEST_IN_FLOAT32 = 2000
"""Of a constraint, relative to the inertia that it acts on. Forces lose as many digits."""

_MOST_UNROLLED = 24  # slots


class Batch(NamedTuple):
    """The pairs that one routine serves."""

    routine: Routine
    pairs: np.ndarray  # [n]
    slots: np.ndarray  # [n, touches]


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """The slots whose contacts have one `condim`, and as many bodies that can move."""

    dim: int
    slots: np.ndarray  # [n]
    bodies: np.ndarray  # [n, 1 or 2]
    is_swapped: np.ndarray  # [n]: whether the only one is the first geom's


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """Hashes by identity, so that it can be a static argument.

    Attributes:
      mj: the model, with the contacts and sensors that MJX is not shown.
      geoms: [pairs, 2], in the order of C MuJoCo's contacts.
      settings: for each pair, those of its contacts.
      pair_of: [slots].
      is_stiff: whether the constraints must be solved in float64.
    """

    mj: mujoco.MjModel
    geoms: np.ndarray
    settings: pairs.Settings
    pair_of: np.ndarray
    batches: tuple[Batch, ...]
    is_stiff: bool

    @classmethod
    def of(cls, mj: mujoco.MjModel) -> Self:
        geoms = pairs.in_order(mj)
        routines, settings = colliders.routines(mj, geoms), pairs.settings(mj, geoms)
        pair_of = np.repeat(np.arange(len(geoms)), [x.touches for x in routines]).astype(int)
        served = defaultdict(list)
        for pair, routine in enumerate(routines):
            served[routine].append(pair)
        batches = (
            Batch(
                routine, np.array(ids), np.flatnonzero(np.isin(pair_of, ids)).reshape(len(ids), -1)
            )
            for routine, ids in served.items()
        )
        return cls(mj, geoms, settings, pair_of, tuple(batches), _is_stiff(mj, settings))

    @property
    def unroll(self) -> bool:
        """Whether a kernel should have code for each slot, and not a loop over them."""
        is_light = all(batch.routine.is_light for batch in self.batches)
        return is_light and len(self.pair_of) <= _MOST_UNROLLED

    @functools.cached_property
    def bodies(self) -> np.ndarray:
        """[slots, 2]."""
        return self.mj.geom_bodyid[self.geoms[self.pair_of]]

    @functools.cached_property
    def groups(self) -> tuple[Group, ...]:
        moves, dims = (
            pairs.moves(self.mj)[self.geoms[self.pair_of]],
            self.settings.dim[self.pair_of],
        )
        found = []
        for dim, count in sorted(set(zip(dims.tolist(), moves.sum(axis=1).tolist(), strict=True))):
            slots = np.flatnonzero((dims == dim) & (moves.sum(axis=1) == count))
            bodies = self.bodies[slots][moves[slots]].reshape(-1, count)
            found.append(Group(dim, slots, bodies, ~moves[slots, 1]))
        return tuple(found)


def _is_stiff(mj: mujoco.MjModel, contacts: pairs.Settings) -> bool:
    def stiffness(solimp: np.ndarray) -> np.ndarray:
        impedance = np.minimum(solimp[:, :2].max(axis=1, initial=0), mujoco.mjMAXIMP)
        return impedance / (1 - impedance)

    # A pyramid's edges stiffen with the inverse square of its friction.
    edges = 1 if pairs.is_elliptic(mj) else np.clip(contacts.friction[:, 0], mujoco.mjMINMU, 1) ** 2
    rubbing = edges / mj.opt.impratio
    others = (
        mj.eq_solimp,
        mj.jnt_solimp[mj.jnt_limited > 0],
        mj.dof_solimp[mj.dof_frictionloss > 0],
        mj.tendon_solimp_lim[mj.tendon_limited > 0],
        mj.tendon_solimp_fri[mj.tendon_frictionloss > 0],
    )
    touching = stiffness(contacts.solimp) / np.where(contacts.dim > 1, rubbing, 1)
    return bool(np.r_[0, touching, stiffness(np.vstack(others))].max() > _STIFFEST_IN_FLOAT32)
