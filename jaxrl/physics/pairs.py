"""Which geoms of a model C MuJoCo tests for contact."""

import mujoco
import numpy as np

_DISABLE = mujoco.mjtDisableBit


def has_contacts(model: mujoco.MjModel) -> bool:
    return not model.opt.disableflags & (
        int(_DISABLE.mjDSBL_CONTACT) | int(_DISABLE.mjDSBL_CONSTRAINT)
    )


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
