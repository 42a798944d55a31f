"""Which models each engine can simulate faithfully, decided from the model alone."""

from __future__ import annotations

import itertools
from typing import Any

import mujoco
import numpy as np

_ENABLE, _DISABLE, _GEOM = mujoco.mjtEnableBit, mujoco.mjtDisableBit, mujoco.mjtGeom
_ROUND_GEOMS = {int(_GEOM.mjGEOM_PLANE), int(_GEOM.mjGEOM_SPHERE), int(_GEOM.mjGEOM_CAPSULE)}

DIAGNOSTIC_FLAGS = int(_ENABLE.mjENBL_ENERGY) | int(_ENABLE.mjENBL_FWDINV)
"""Flags that do not affect the dynamics."""


def check_state_fits(model: mujoco.MjModel) -> None:
    """Raises if the model has state that `Data` does not carry from step to step."""
    _refuse(
        "jaxrl does not carry the state of",
        {
            "delays and sensor histories": model.nhistory,
            "plugins": model.npluginstate,
            "plastic flexes": model.nplastic,
            "sleeping bodies": model.opt.enableflags & _ENABLE.mjENBL_SLEEP,
            "IPC contacts": model.opt.enableflags & _ENABLE.mjENBL_IPC,
        },
    )


def check_mjx_is_faithful(model: mujoco.MjModel) -> None:
    """Raises if the model uses something that MJX would accept and then ignore."""
    arrays = (
        "actuator_actearly", "actuator_armature", "actuator_damping", "actuator_dampingpoly",
        "dof_dampingpoly", "geom_fluid", "geom_gap", "jnt_stiffnesspoly", "pair_gap",
        "tendon_dampingpoly", "tendon_stiffnesspoly",
    )  # fmt: skip
    _refuse(
        "MJX ignores",
        {name: np.any(getattr(model, name)) for name in arrays}
        | {
            "noslip_iterations": model.opt.noslip_iterations,
            "actuatorgroupdisable": model.opt.disableactuator,
            "geom adhesion": model.flg_adhesion,
            "surface velocities": model.flg_surfacevel,
            "plugins": model.nplugin,
        },
    )


def has_contacts(model: mujoco.MjModel) -> bool:
    return not model.opt.disableflags & (
        int(_DISABLE.mjDSBL_CONTACT) | int(_DISABLE.mjDSBL_CONSTRAINT)
    )


def suits_fusion(model: mujoco.MjModel) -> bool:
    """Whether one kernel beats C MuJoCo on this model, and agrees with it.

    A kernel's size grows with the cube of the degrees of freedom and with every pair of geoms
    that could touch. MJX finds other contact points than C MuJoCo for shapes with edges.
    """
    if not 0 < model.nv <= 16 or model.ngeom > 64:
        return False
    pairs = _geom_pairs(model) if has_contacts(model) else []
    return len(pairs) <= 40 and set(model.geom_type[pairs].flat) <= _ROUND_GEOMS


def _geom_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The pairs of geoms that may collide, leaving aside the model's exclusions."""
    body = model.body_weldid[model.geom_bodyid]
    parent = model.body_weldid[model.body_parentid[body]]

    def may_collide(a: int, b: int) -> bool:
        is_child = body[a] and body[b] and (parent[a] == body[b] or parent[b] == body[a])
        matches = model.geom_contype[[a, b]] & model.geom_conaffinity[[b, a]]
        return bool(matches.any() and body[a] != body[b] and not is_child)

    pairs = [pair for pair in itertools.combinations(range(model.ngeom), 2) if may_collide(*pair)]
    return pairs + list(zip(model.pair_geom1, model.pair_geom2, strict=True))


def _refuse(reason: str, uses: dict[str, Any]) -> None:
    if found := [feature for feature, used in uses.items() if used]:
        raise NotImplementedError(f"{reason} {', '.join(found)}")
