"""A model for each pair of shapes that `fused` collides, and poses in which the two touch."""

import itertools

import mujoco
import numpy as np

SIZES = {  # of the first geom, and of the second
    "plane": ("1 1 1", None),
    "sphere": ("0.07", "0.04"),
    "capsule": ("0.03 0.08", "0.05 0.01"),
    "ellipsoid": ("0.03 0.08 0.12", "0.05 0.1 0.07"),
    "cylinder": ("0.08 0.06", "0.03 0.1"),
    "box": ("0.1 0.07 0.05", "0.04 0.12 0.06"),
}
_, *PAIRS = *map("-".join, itertools.combinations_with_replacement(SIZES, 2)), "hfield-sphere"

_UPRIGHT = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [2, 0, 0, 1]])


def model(pair, option=""):
    first, second = pair.split("-")
    if first == "hfield":
        heights = " ".join(map(str, np.random.default_rng(0).random(30)))
        asset = (
            f'<hfield name="hills" nrow="5" ncol="6" size=".4 .3 .05 .1" elevation="{heights}"/>'
        )
        geom = '<geom type="hfield" hfield="hills" euler="5 0 20"/>'
    else:
        asset, geom = "", f'<geom type="{first}" size="{SIZES[first][0]}" margin="0.001"/>'
    joint = "<freejoint/>" * (first not in ("plane", "hfield"))
    return mujoco.MjModel.from_xml_string(
        f"""<mujoco>{option}<asset>{asset}</asset><worldbody>
          <body>{joint}{geom}</body>
          <body><freejoint/><geom type="{second}" size="{SIZES[second][1]}"/></body>
        </worldbody></mujoco>"""
    )


def poses(model, count, deepest=0.015):
    """Values of `qpos`. In every third, sides and edges are nearly in line, as when things rest."""
    data, rng, found = mujoco.MjData(model), np.random.default_rng(0), []
    while len(found) < count:
        bodies = rng.normal(size=(model.nq // 7, 7)) * 0.08
        if len(found) % 3 == 0:
            bodies[:, 3:] = rng.choice(_UPRIGHT, len(bodies)) + bodies[:, 3:] / 4
        data.qpos = bodies.ravel()
        mujoco.mj_normalizeQuat(model, data.qpos)
        data.qpos = np.float32(data.qpos)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if data.ncon and data.contact.dist.min() > -deepest:
            found.append(data.qpos.copy())
    return np.array(found)
