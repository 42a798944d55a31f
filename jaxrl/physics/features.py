"""What a model uses of MuJoCo, and how much of that is shown to run as it does in C MuJoCo.

`verified.txt` lists the features of the random models, and of the pairs of shapes, on which the
tests hold `fused` to C. It is the only way in: a field, type, option or flag that those models
lack, perhaps because a later MuJoCo added it, counts against a model.
"""

import importlib.resources
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from jaxrl.physics import constants, pairs, support
from jaxrl.physics.collision import terrain

_ELEMENTS = ("actuator", "body", "dof", "eq", "geom", "jnt", "pair", "sensor", "tendon", "wrap")
_COSMETIC = ("_group", "_noise", "_user")
_KINDS = {
    "actuator_biastype": ("bias", mujoco.mjtBias),
    "actuator_dyntype": ("activation", mujoco.mjtDyn),
    "actuator_gaintype": ("gain", mujoco.mjtGain),
    "actuator_trntype": ("transmission", mujoco.mjtTrn),
    "eq_type": ("equality", mujoco.mjtEq),
    "jnt_type": ("joint", mujoco.mjtJoint),
    "sensor_objtype": ("sensor target", mujoco.mjtObj),
    "sensor_reftype": ("sensor reference", mujoco.mjtObj),
    "sensor_type": ("sensor", mujoco.mjtSensor),
    "tendon_type": ("tendon", mujoco.mjtTendon),
    "wrap_type": ("tendon wrap", mujoco.mjtWrap),
}
_CHOICES = {
    "cone": mujoco.mjtCone,
    "fricmix": mujoco.mjtFricMix,
    "integrator": mujoco.mjtIntegrator,
    "solmix": mujoco.mjtSolMix,
    "solver": mujoco.mjtSolver,
}
_FLAGS = {"disableflags": mujoco.mjtDisableBit, "enableflags": mujoco.mjtEnableBit}
_SENSOR, _WRAP = mujoco.mjtSensor, mujoco.mjtWrap

VERIFIED = frozenset(
    (importlib.resources.files(__package__) / "verified.txt").read_text("utf-8").splitlines()
)


def unverified(model: mujoco.MjModel) -> list[str]:
    """The features on which `fused` and `mjx` may differ from C MuJoCo."""
    named = contacts(model)
    return [named.get(name, name) for name in sorted(used(model) - VERIFIED)]


def used(model: mujoco.MjModel) -> set[str]:
    special = (name for name, applies in _special_cases(model).items() if applies)
    return {*_fields(model), *_kinds(model), *_options(model.opt), *contacts(model), *special}


def contacts(model: mujoco.MjModel) -> dict[str, str]:
    """The pairs of shapes that can collide, each with words that name some of its geoms."""
    geoms = pairs.in_order(model)
    kinds = np.array(["-".join(x) + " contacts" for x in pairs.shapes(model)[geoms]], str)
    return {kind: pairs.describe(model, geoms[kinds == kind]) for kind in set(kinds.tolist())}


def _fields(model: mujoco.MjModel) -> Iterator[str]:
    """The arrays that are not all zero."""
    for name in dir(model):
        is_physical = name.partition("_")[0] in _ELEMENTS and not name.endswith(_COSMETIC)
        if is_physical and isinstance(array := getattr(model, name), np.ndarray) and array.any():
            yield name


def _kinds(model: mujoco.MjModel) -> Iterator[str]:
    for field, (label, enum) in _KINDS.items():
        yield from (f"{_name(enum, x)} {label}" for x in np.unique(getattr(model, field)))
    for sensor in (_SENSOR.mjSENS_TOUCH, _SENSOR.mjSENS_CONTACT):
        has_site = model.sensor_objtype == int(mujoco.mjtObj.mjOBJ_SITE)
        shapes = model.site_type[model.sensor_objid[has_site & (model.sensor_type == int(sensor))]]
        yield from (f"{_name(mujoco.mjtGeom, x)} {_name(_SENSOR, sensor)} zone" for x in shapes)


def _options(options: mujoco.MjOption) -> Iterator[str]:
    """Those that are not at their defaults."""
    for name in (x for x in dir(options) if not x.startswith("_")):
        value = getattr(options, name)
        if name in _FLAGS:
            bits = (1 << i for i in range(value.bit_length()) if value >> i & 1)
            yield from (f"{_name(_FLAGS[name], x)} {name.removesuffix('flags')}d" for x in bits)
        elif name in _CHOICES:
            yield f"{_name(_CHOICES[name], value)} {name}"
        elif np.any(value != getattr(mujoco.MjOption(), name)):
            yield f"option {name}"


def _special_cases(model: mujoco.MjModel) -> dict[str, object]:
    """Values and combinations that C MuJoCo treats apart, so that each needs a test of its own."""
    opt = model.opt
    solimp, solref = (
        np.vstack([getattr(model, x) for x in dir(model) if f"_{name}" in x])
        for name in ("solimp", "solref")
    )
    ball = model.jnt_type == int(mujoco.mjtJoint.mjJNT_BALL)
    joints = model.jnt_limited & ~ball & (2 * model.jnt_margin > np.diff(model.jnt_range)[:, 0])
    tendons = model.tendon_limited & (2 * model.tendon_margin > np.diff(model.tendon_range)[:, 0])
    is_implicit = opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    around = np.isin(model.wrap_type, [int(_WRAP.mjWRAP_SPHERE), int(_WRAP.mjWRAP_CYLINDER)])
    geoms = pairs.in_order(model)
    on_terrain = geoms[pairs.shapes(model)[geoms[:, 0]] == "hfield"]
    return {
        "flexes": model.nflex,
        "plugins": model.nplugin,
        "solver that stops early": support.stops_early(opt),
        # C MuJoCo searches a line for each island, which matters only before it has converged.
        'solver that stops early on several trees, without <flag island="disable"/>': (
            support.stops_early(opt)
            and model.ntree > 1
            and not opt.disableflags & mujoco.mjtDisableBit.mjDSBL_ISLAND
        ),
        "terrain with a margin": model.geom_margin[on_terrain].any(),
        "terrain with cells smaller than a sphere's radius": any(
            not terrain.find(model, model.geom_dataid[field], model.geom_rbound[geom])
            for field, geom in on_terrain[pairs.shapes(model)[on_terrain[:, 1]] == "sphere"]
        ),
        "solver with a loose tolerance": opt.tolerance > 1e-6,
        "solimp that decreases": np.any(solimp[:, 0] > solimp[:, 1]),
        "solimp without width": np.any(solimp[:, 2] <= mujoco.mjMINVAL),
        "solref of mixed signs": np.any((solref[:, 0] > 0) != (solref[:, 1] > 0)),
        "margins that overlap": joints.any() or tendons.any(),
        "pair of geoms that cannot move": not pairs.moves(model)[pairs.listed(model)].any(1).all(),
        "tendon side sites": np.any(model.wrap_prm[around] >= 0),
        "tendon wrapping chains": np.any(around[1:] & around[:-1]),
        "sensor on a camera that is not fixed": model.cam_mode[
            constants.sensed_cameras(model)
        ].any(),
        "constraints on bodies that only spin": _has_rigid_constraints(model),
        "actuatorgravcomp without actuators": model.jnt_actgravcomp.any() and not model.nu,
        "implicitfast in a fluid": is_implicit and (opt.density or opt.viscosity or opt.wind.any()),
    }


def _has_rigid_constraints(model: mujoco.MjModel) -> bool:
    """Whether MuJoCo finds no mobility to soften a constraint by, and makes it rigid."""
    loops = np.isin(model.eq_type, [int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD)])
    ends = np.column_stack([model.eq_obj1id, model.eq_obj2id])[loops]
    by_site = model.eq_objtype[loops] == int(mujoco.mjtObj.mjOBJ_SITE)
    bodies = [
        model.geom_bodyid[pairs.colliding(model)],
        ends[~by_site],
        model.site_bodyid[ends[by_site]],
    ]
    mobility = model.body_invweight0[np.vstack(bodies), 0].sum(axis=1)
    tendons = model.tendon_invweight0[model.tendon_limited | (model.tendon_frictionloss > 0)]
    return bool(np.any(np.r_[mobility, tendons] < 1e-10))


def _name(enum: Any, value: int) -> str:
    return enum(int(value)).name.partition("_")[2].lower()
