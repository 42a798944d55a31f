"""Which models each engine can run at all, decided from the model alone."""

import mujoco
import numpy as np

from jaxrl.physics import pairs

_ENABLE, _GEOM = mujoco.mjtEnableBit, mujoco.mjtGeom

ROUND_GEOMS = {int(_GEOM.mjGEOM_PLANE), int(_GEOM.mjGEOM_SPHERE), int(_GEOM.mjGEOM_CAPSULE)}
"""Shapes of which any two touch at no more than two points."""

ITERATIONS_TO_CONVERGE = 20
"""A model that allows its solver fewer is asking for an unconverged answer."""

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


def caps_contacts(model: mujoco.MjModel) -> bool:
    """Whether a custom number makes MJX, but not C MuJoCo, keep only the nearest contacts."""
    names = {model.numeric(i).name for i in range(model.nnumeric)}
    return bool(names & {"max_contact_points", "max_geom_pairs"})


def check_fits_a_kernel(model: mujoco.MjModel) -> None:
    """Raises if compiling the model would take hours."""
    if ((count := len(pairs.colliding(model))) + model.nv) * model.nv**2 > _LARGEST_KERNEL:
        raise NotImplementedError(
            f"{model.nv} degrees of freedom and {count} pairs of geoms are too many for one kernel"
        )


def suits_fusion(model: mujoco.MjModel) -> bool:
    """Whether one kernel beats C MuJoCo on this model, and compiles in about a minute or less.

    A kernel's size grows with the cube of the degrees of freedom, and with every pair of geoms
    that could touch.
    """
    return 0 < model.nv <= 17 and len(pairs.colliding(model)) <= 40


def _refuse(reason: str, uses: dict[str, object]) -> None:
    if found := [feature for feature, used in uses.items() if used]:
        raise NotImplementedError(f"{reason} {', '.join(found)}")
