"""Which models each engine can simulate faithfully, decided from the model alone."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

_ENABLE, _DISABLE, _GEOM = mujoco.mjtEnableBit, mujoco.mjtDisableBit, mujoco.mjtGeom

ROUND_GEOMS = {int(_GEOM.mjGEOM_PLANE), int(_GEOM.mjGEOM_SPHERE), int(_GEOM.mjGEOM_CAPSULE)}
"""Shapes of which any two touch at no more than two points."""

_EXACT_PAIRS = {
    "plane": ("plane", "sphere", "capsule", "ellipsoid"),
    "sphere": ("sphere", "capsule", "ellipsoid", "cylinder"),
    "capsule": ("capsule", "ellipsoid"),
}
"""The shapes whose contacts are C MuJoCo's, in the order of `mjtGeom`."""

CONTACT_CAPS = ("max_contact_points", "max_geom_pairs")
"""Custom numbers in a model that make MJX, but not C MuJoCo, keep only the nearest contacts."""

_LARGEST_KERNEL = 500_000  # in pairs times squared degrees of freedom; the humanoid has 117,000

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


def touches_only_in_listed_pairs(model: mujoco.MjModel) -> bool:
    return bool(model.npair) and len(_geom_pairs(model)) == model.npair


def differences(model: mujoco.MjModel, dtype: Any) -> list[str]:
    """What the model has that MJX simulates, but not quite as C MuJoCo does."""
    pairs, opt = _geom_pairs(model), model.opt
    rubbing = pairs[model.geom_condim[pairs].max(axis=1) > 1]
    friction = model.geom_friction[rubbing, 0].max(axis=1)
    width = np.diff(model.jnt_range)[:, 0]
    is_implicit = opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    loops = [mujoco.mjtEq.mjEQ_CONNECT.value, mujoco.mjtEq.mjEQ_WELD.value]
    kinds = np.unique(np.sort(model.geom_type[pairs]), axis=0)
    shapes = [[_GEOM(x).name.removeprefix("mjGEOM_").lower() for x in pair] for pair in kinds]
    inexact = [f"{a}-{b}" for a, b in shapes if b not in _EXACT_PAIRS.get(a, ())]
    uses = {
        f"contacts ({', '.join(inexact)})": inexact,
        "cap on contacts": {model.numeric(i).name for i in range(model.nnumeric)} & {*CONTACT_CAPS},
        "friction below 0.01 in float32": dtype == np.float32 and np.any(friction < 0.01),
        "implicitfast with force limits": is_implicit and model.actuator_forcelimited.any(),
        "implicitfast with free or ball joints": is_implicit and model.nq != model.nv,
        "connect or weld constraints": np.isin(model.eq_type, loops).any(),
        "rangefinders": mujoco.mjtSensor.mjSENS_RANGEFINDER.value in model.sensor_type,
        "disabled dampers": opt.disableflags & _DISABLE.mjDSBL_DAMPER,
        "joint margins that overlap": np.any(model.jnt_limited & (2 * model.jnt_margin > width)),
    }
    return [feature for feature, used in uses.items() if used]


def check_fits_a_kernel(model: mujoco.MjModel) -> None:
    """Raises if compiling the model would take hours."""
    if ((pairs := len(_geom_pairs(model))) + model.nv) * model.nv**2 > _LARGEST_KERNEL:
        raise NotImplementedError(
            f"{model.nv} degrees of freedom and {pairs} pairs of geoms are too many for one kernel"
        )


def suits_fusion(model: mujoco.MjModel) -> bool:
    """Whether one kernel beats C MuJoCo on this model, and compiles in about a minute or less.

    A kernel's size grows with the cube of the degrees of freedom, and with every pair of geoms
    that could touch.
    """
    return 0 < model.nv <= 17 and len(_geom_pairs(model)) <= 40


def _geom_pairs(model: mujoco.MjModel) -> np.ndarray:
    """[n, 2]: the geoms that may collide, leaving aside the model's exclusions."""
    if not has_contacts(model):
        return np.empty((0, 2), int)
    body = model.body_weldid[model.geom_bodyid]
    parent = model.body_weldid[model.body_parentid[body]]
    matches = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    is_child = (parent[:, None] == body) & (body != 0)
    apart = (body[:, None] != body) & ~is_child & ~is_child.T
    listed = np.column_stack([model.pair_geom1, model.pair_geom2])
    return np.vstack([np.argwhere(np.triu((matches | matches.T) & apart)), listed])


def _refuse(reason: str, uses: dict[str, Any]) -> None:
    if found := [feature for feature, used in uses.items() if used]:
        raise NotImplementedError(f"{reason} {', '.join(found)}")
