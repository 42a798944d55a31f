"""Which of the constants that `mj_setConst` derives follow from which fields of a model."""

from collections.abc import Iterable

import mujoco
import numpy as np

_WRAP, _TRANSMISSION = mujoco.mjtWrap, mujoco.mjtTrn
_CAMERAS = ("cam_pos0", "cam_poscom0", "cam_mat0")

INPUTS = (
    "actuator_gear", "body_inertia", "body_ipos", "body_mass", "body_pos", "body_quat",
    "cam_pos", "cam_quat", "dof_armature", "geom_pos", "geom_quat", "geom_size", "light_dir",
    "light_pos", "qpos0", "site_pos", "site_quat", "wrap_prm",
)  # fmt: skip
"""The variable fields that `mj_setConst` reads."""

ON_REQUEST = (
    "actuator_length0", "dof_length", "light_dir0", "light_pos0", "light_poscom0", *_CAMERAS,
)  # fmt: skip
"""Constants that a step seldom or never reads, so that a state need not carry them."""

NATIVE_ONLY = ("flexedge_invweight0", *_CAMERAS)


def dependents(model: mujoco.MjModel, fields: Iterable[str]) -> tuple[str, ...]:
    """The constants that a state must carry once these fields are overridden."""
    force = {"actuator_acc0"}
    inertia = force | {"body_invweight0", "dof_invweight0", "dof_M0", "tendon_invweight0"}
    inertia |= {"flexedge_invweight0"}
    gears = inertia if model.actuator_armature.any() else force
    tendons = gears | {"tendon_length0", "tendon_invweight0"}
    tendons |= _if(model.tendon_armature.any(), inertia)
    sites = _if(
        has(model.actuator_trntype, _TRANSMISSION.mjTRN_SITE, _TRANSMISSION.mjTRN_SLIDERCRANK)
        or has(model.actuator_trntype, _TRANSMISSION.mjTRN_SO3),
        force,
    )
    geoms = _if(wraps_geoms(model), tendons)
    cameras = _if(_senses_a_tracking_camera(model), _CAMERAS)
    loops = _if(has(model.eq_type, mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD), ["eq_data"])
    by_field = {
        "actuator_gear": gears,
        "body_inertia": inertia,
        "body_ipos": inertia | cameras,
        "body_mass": inertia | cameras | {"body_subtreemass"},
        "body_pos": inertia | cameras | tendons | loops,
        "body_quat": inertia | cameras | tendons | loops,
        "dof_armature": inertia,
        "geom_pos": geoms,
        "geom_quat": geoms,
        "geom_size": geoms | {"geom_aabb", "geom_rbound"},
        "qpos0": inertia | cameras | tendons | loops,
        "site_pos": sites | _if(has(model.wrap_type, _WRAP.mjWRAP_SITE), tendons),
        "site_quat": sites,
        "wrap_prm": _if(model.nwrap, tendons),
    }
    names = {name for field in fields for name in by_field.get(field, ())}
    return tuple(sorted(name for name in names if getattr(model, name).size))


def wraps_geoms(model: mujoco.MjModel) -> bool:
    return has(model.wrap_type, _WRAP.mjWRAP_SPHERE, _WRAP.mjWRAP_CYLINDER, _WRAP.mjWRAP_SPOOL)


def has(types: np.ndarray, *kinds: int) -> bool:
    return bool(np.isin(types, [int(kind) for kind in kinds]).any())


def sensed_cameras(model: mujoco.MjModel) -> np.ndarray:
    camera = int(mujoco.mjtObj.mjOBJ_CAMERA)
    return np.r_[
        model.sensor_objid[model.sensor_objtype == camera],
        model.sensor_refid[model.sensor_reftype == camera],
    ]


def _senses_a_tracking_camera(model: mujoco.MjModel) -> bool:
    mode = mujoco.mjtCamLight
    return has(
        model.cam_mode[sensed_cameras(model)], mode.mjCAMLIGHT_TRACK, mode.mjCAMLIGHT_TRACKCOM
    )


def _if(condition: object, names: Iterable[str]) -> set[str]:
    return set(names) if condition else set()
