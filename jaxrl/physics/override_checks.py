"""What `with_model` refuses: fields that an engine would get wrong, and values with no meaning."""

import jax
import mujoco
import numpy as np
from jax.typing import ArrayLike

from jaxrl._core import messages
from jaxrl.physics import constants, pairs
from jaxrl.physics.model import TERRAIN, VARIABLE, path

_BODY_POSES = ("body_pos", "body_quat")
_NEVER_NEGATIVE = (
    "body_inertia", "body_mass", "dof_armature", "dof_damping", "dof_frictionloss", "geom_friction",
    "geom_size", "pair_friction",
)  # fmt: skip
_SWITCHES = {  # the field that turns each on, and the attribute of MJCF that sets that
    "actuator_biasprm": ("actuator_biastype", "biastype"),
    "actuator_forcerange": ("actuator_forcelimited", "forcerange"),
}
_ROUNDING = 1e-5


def check_field(model: mujoco.MjModel, engine: str, name: str) -> None:
    if name not in VARIABLE and (hasattr(model, name) or hasattr(model.opt, name)):
        raise ValueError(f"{name} cannot vary on any engine. These can: {', '.join(VARIABLE)}.")
    if name not in VARIABLE:
        raise ValueError(messages.unknown("variable model field", name, VARIABLE))
    for reason, applies in _refusals(model, engine, name).items():
        if applies:
            raise NotImplementedError(f"The {engine} engine cannot vary {name}: {reason}.")


def check_filling(name: str, value: ArrayLike, shape: tuple[int, ...]) -> None:
    """Raises if a scalar would fill unlike components, as in `gravity=-9.81`."""
    has_components = len(shape) > 1 or name == "gravity"
    if has_components and np.ndim(value) == 0 and not (np.isscalar(value) and value == 0):
        raise ValueError(
            f"{name} must have shape {shape}, as a scalar would set all {shape[-1]} components "
            f"alike. To set one, start from `physics.model.{path(name)}.at[..., i]`."
        )


def check_value(model: mujoco.MjModel, name: str, value: ArrayLike, shape: tuple[int, ...]) -> None:
    """Raises if `value`, spread to `shape`, is known and is nonsense."""
    try:
        x = np.broadcast_to(np.asarray(value, float), shape)
    except jax.errors.TracerArrayConversionError:
        return
    demands = {"be finite": np.isfinite(x)}
    if name in _NEVER_NEGATIVE:
        demands["not be negative"] = x >= 0
    if name.endswith("_quat") or name == "light_dir":
        demands["not have a row of zeros"] = x.any(axis=-1)
    if name == "cam_fovy":
        is_flat = model.cam_projection == mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC.value
        demands["be above 0 and, as an angle, below 180"] = (x > 0) & ((x < 180) | is_flat)
    if name.endswith("_rgba"):
        demands["lie between 0 and 1"] = ((x >= 0) & (x <= 1)) | (x == getattr(model, name))
    if name == "actuator_forcerange":
        demands["have its lower bound first"] = x[..., 0] <= x[..., 1]
    if name in _SWITCHES:
        switch, attribute = _SWITCHES[name]
        is_kept = np.isclose(x, getattr(model, name)).all(axis=-1)
        demand = f"not change for an actuator without `{attribute}`, which would ignore it"
        demands[demand] = is_kept | (getattr(model, switch) > 0)
    if name == "body_mass":
        demands["be positive for a body that moves"] = _keeps_weight(model, x)
    if name == "body_inertia":
        demands["be positive for a body that moves"] = _keeps_weight(model, x.min(axis=-1))
        is_triangle = 2 * x.max(axis=-1) <= (1 + _ROUNDING) * x.sum(axis=-1)
        demands["have no moment above the sum of the other two"] = is_triangle
    for demand, is_met in demands.items():
        if not is_met.all():
            raise ValueError(f"{name} must {demand}, which fails at {np.argwhere(~is_met)[0]}.")


def _keeps_weight(model: mujoco.MjModel, amounts: np.ndarray) -> np.ndarray:
    """For each body with joints and mass: whether it, or one fixed to it, has some of `amounts`."""
    welded = model.body_weldid[:, None] == np.arange(model.nbody)
    needs_some = (model.body_dofnum > 0) & (model.body_mass @ welded > 0)
    return ~needs_some | ((amounts > 0) @ welded)


def _senses_a_camera(model: mujoco.MjModel) -> bool:
    return mujoco.mjtObj.mjOBJ_CAMERA.value in (*model.sensor_objtype, *model.sensor_reftype)


def _refusals(model: mujoco.MjModel, engine: str, name: str) -> dict[str, object]:
    wrap, derived = mujoco.mjtWrap, constants.dependents(model, [name])
    native_only = ", ".join(x for x in derived if x in constants.NATIVE_ONLY)
    around = np.isin(model.wrap_type, [int(wrap.mjWRAP_SPHERE), int(wrap.mjWRAP_CYLINDER)])
    moves = model.body_dofnum[model.body_weldid] > 0
    touching = pairs.shapes(model)[pairs.colliding(model)]
    simple = [model.body(i).name or i for i in np.flatnonzero(moves & (model.body_simple > 0))]
    return {
        "a sensor reads a camera, and would not follow it": name.startswith("cam_")
        and _senses_a_camera(model),
        "only the native engine takes a new terrain": name == TERRAIN and engine != "native",
        f"it changes {native_only}, which only the native engine recomputes": (
            native_only and engine != "native"
        ),
        f'MuJoCo compiled the bodies {simple} as centred on their joints. Set simple="false"': (
            name == "body_ipos" and simple
        ),
        "every contact of this model is a <pair>, which has its own. Vary pair_friction": (
            name == "geom_friction" and pairs.are_all_listed(model)
        ),
        **{
            f"no actuator has a `{attribute}`, so each would ignore it": (
                name == field and model.nu and not getattr(model, switch).any()
            )
            for field, (switch, attribute) in _SWITCHES.items()
        },
        "the cells of a terrain that a geom may reach are counted in advance": (
            name == "geom_size" and engine in ("fused", "mjx") and "hfield" in touching
        ),
        "the shapes that fluids feel depend on it": name == "geom_size" and model.geom_fluid.any(),
        "the rest shapes of flexes depend on it": name in (*_BODY_POSES, "qpos0") and model.nflex,
        "where a tendon wraps a geom, it holds the number of a site or a winding angle": (
            name == "wrap_prm" and constants.wraps_geoms(model)
        ),
        "the winding angles of spools depend on it": (
            "tendon_length0" in derived and constants.has(model.wrap_type, wrap.mjWRAP_SPOOL)
        ),
        "MJX decides once whether a tendon's side site is inside the geom that it wraps": (
            engine in ("fused", "mjx")
            and name in ("geom_pos", "geom_size", "site_pos")
            and (model.wrap_prm[around] >= 0).any()
        ),
        "Warp decides once that a body without mass feels no fluid": (
            engine == "warp"
            and name == "body_mass"
            and (model.opt.density or model.opt.viscosity)
            and (model.body_mass[moves] < mujoco.mjMINVAL).any()
        ),
    }
