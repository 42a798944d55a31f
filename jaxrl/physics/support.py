"""Which models each engine can run at all, decided from the model alone."""

import mujoco
import numpy as np

from jaxrl.physics import pairs

_ENABLE, _GEOM = mujoco.mjtEnableBit, mujoco.mjtGeom

ROUND_GEOMS = {int(_GEOM.mjGEOM_PLANE), int(_GEOM.mjGEOM_SPHERE), int(_GEOM.mjGEOM_CAPSULE)}
"""Shapes of which any two touch at no more than two points."""

_ITERATIONS_TO_CONVERGE = 20
_MOST_DOFS = 100  # a kernel's size grows with their cube
_MOST_PAIRS = 20_000
_SUITABLE_DOFS = 64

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


def stops_early(options: mujoco.MjOption) -> bool:
    """Whether a model asks for an answer that has not converged."""
    return min(options.iterations, options.ls_iterations) < _ITERATIONS_TO_CONVERGE


def check_fits_a_kernel(model: mujoco.MjModel) -> None:
    """Raises if compiling the model would take hours."""
    if (count := len(pairs.colliding(model))) > _MOST_PAIRS or model.nv > _MOST_DOFS:
        raise NotImplementedError(
            f"{model.nv} degrees of freedom and {count} pairs of geoms are too many for one "
            f"kernel, which takes up to {_MOST_DOFS} and {_MOST_PAIRS}"
        )


def suits_fusion(model: mujoco.MjModel) -> bool:
    """Whether one kernel beats C MuJoCo on this model, and compiles in a few minutes at most."""
    return 0 < model.nv <= _SUITABLE_DOFS and len(pairs.colliding(model)) <= _MOST_PAIRS


def _refuse(reason: str, uses: dict[str, object]) -> None:
    if found := [feature for feature, used in uses.items() if used]:
        raise NotImplementedError(f"{reason} {', '.join(found)}")
