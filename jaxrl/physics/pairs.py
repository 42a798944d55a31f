"""Which geoms of a model C MuJoCo tests for contact, and with which settings."""

from typing import NamedTuple

import mujoco
import numpy as np

_DISABLE = mujoco.mjtDisableBit

REMEDY = (
    'Give a geom that is only for show contype="0" conaffinity="0", and let primitive shapes '
    "collide in its place"
)

_MIXED = ("geom_condim", "geom_friction", "geom_priority", "geom_solimp", "geom_solref")
_TWO_BALLS = """<mujoco><worldbody>
  <geom size="1"/><body pos="1 0 0"><freejoint/><geom size="1"/></body>
</worldbody></mujoco>"""


class Settings(NamedTuple):
    """Of the contacts of each pair, as `mjContact` has them."""

    dim: np.ndarray
    margin: np.ndarray
    friction: np.ndarray
    solref: np.ndarray
    solreffriction: np.ndarray
    solimp: np.ndarray


def has_contacts(model: mujoco.MjModel) -> bool:
    return not model.opt.disableflags & (
        int(_DISABLE.mjDSBL_CONTACT) | int(_DISABLE.mjDSBL_CONSTRAINT)
    )


def is_elliptic(model: mujoco.MjModel) -> bool:
    return model.opt.cone == int(mujoco.mjtCone.mjCONE_ELLIPTIC)


def moves(model: mujoco.MjModel) -> np.ndarray:
    """[ngeom]: whether some joint moves the geom. None moves a mocap body."""
    return model.body_dofnum[model.body_weldid[model.geom_bodyid]] > 0


def listed(model: mujoco.MjModel) -> np.ndarray:
    """[npair, 2]: the geoms of each `<pair>`."""
    return np.column_stack([model.pair_geom1, model.pair_geom2])


def colliding(model: mujoco.MjModel) -> np.ndarray:
    """[n, 2]: the pairs that pass MuJoCo's filters, and then the listed ones."""
    if not has_contacts(model):
        return np.empty((0, 2), int)
    body, weld = model.geom_bodyid, model.body_weldid[model.geom_bodyid]
    matches = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    passes = (matches | matches.T) & (weld[:, None] != weld)
    passes &= moves(model)[:, None] | moves(model)
    passes &= ~np.isin((body[:, None] << 16) + body, model.exclude_signature)
    if not model.opt.disableflags & _DISABLE.mjDSBL_FILTERPARENT:
        is_child = (model.body_weldid[model.body_parentid[weld]][:, None] == weld) & (weld != 0)
        passes &= ~is_child & ~is_child.T
    passes[*np.sort(listed(model)).T] = False
    return np.vstack([np.argwhere(np.triu(passes)), listed(model)])


def are_all_listed(model: mujoco.MjModel) -> bool:
    return bool(model.npair) and len(colliding(model)) == model.npair


def numbers(model: mujoco.MjModel, geoms: np.ndarray) -> np.ndarray:
    """[n]: for each pair of geoms, the number of its `<pair>`, or -1."""
    known = {frozenset(pair): i for i, pair in enumerate(listed(model).tolist())}
    return np.array([known.get(frozenset(pair), -1) for pair in geoms.tolist()], int)


def in_order(model: mujoco.MjModel) -> np.ndarray:
    """[n, 2]: the colliding pairs that can move, as C MuJoCo orders them and their geoms."""
    geoms = colliding(model)
    geoms = geoms[moves(model)[geoms].any(axis=1)]
    ascending, number = np.sort(geoms), numbers(model, geoms)
    keys = *model.geom_bodyid[ascending].T, np.where(number < 0, model.npair, number), *ascending.T
    geoms = geoms[np.lexsort(keys[::-1])]
    return np.where(np.diff(model.geom_type[geoms]) < 0, geoms[:, ::-1], geoms)


def shapes(model: mujoco.MjModel) -> np.ndarray:
    """[ngeom]: names such as "sphere"."""
    names = (mujoco.mjtGeom(kind).name for kind in model.geom_type.tolist())
    return np.array([name.removeprefix("mjGEOM_").lower() for name in names], str)


def describe(model: mujoco.MjModel, geoms: np.ndarray) -> str:
    """Words for the contacts of some pairs of the same shapes, which name the first pair."""

    def name(geom: int) -> str:
        own, body = model.geom(geom).name, model.body(model.geom_bodyid[geom])
        return f"geom {own!r}" if own else f"geom {geom} of body {body.name or body.id!r}"

    kind, example = "-".join(shapes(model)[geoms[0]]), " and ".join(map(name, geoms[0]))
    return f"{kind} contacts ({example}" + f", among {len(geoms)} pairs" * (len(geoms) > 1) + ")"


def settings(model: mujoco.MjModel, geoms: np.ndarray) -> Settings:
    """C MuJoCo mixes those of two geoms by many rules, so it is asked, with two balls."""
    balls = mujoco.MjModel.from_xml_string(_TWO_BALLS)
    balls.opt.fricmix, balls.opt.solmix = model.opt.fricmix, model.opt.solmix
    data = mujoco.MjData(balls)
    mujoco.mj_kinematics(balls, data)
    found = Settings(
        np.zeros(len(geoms), int), *(np.zeros((len(geoms), *x)) for x in ((), [5], [2], [2], [5]))
    )
    for i, (pair, number) in enumerate(zip(geoms, numbers(model, geoms), strict=True)):
        for name in _MIXED:
            getattr(balls, name)[:] = getattr(model, name)[pair]
        mujoco.mj_collision(balls, data)
        for name, column in found._asdict().items():
            if number >= 0:
                column[i] = getattr(model, f"pair_{name}")[number]
            elif name == "margin":
                column[i] = model.geom_margin[pair].sum()
            else:
                column[i] = getattr(data.contact, name)[0]
    return found
