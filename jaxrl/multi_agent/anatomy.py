"""What an agent that drives some of a model's actuators can sense."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import mujoco
import numpy as np
from dm_env import specs

from jaxrl.control import Environment
from jaxrl.physics import MujocoPhysics

_JOINT, _TRANSMISSION = mujoco.mjtJoint, mujoco.mjtTrn
ON_A_JOINT = _TRANSMISSION.mjTRN_JOINT.value, _TRANSMISSION.mjTRN_JOINTINPARENT.value

_FIELDS = {
    "position": "qpos",
    "velocity": "qvel",
    "activation": "act",
    "neighbors": "qpos",
    "root_position": "qpos",
    "root_velocity": "qvel",
}


def model_of(env: Environment) -> mujoco.MjModel:
    if not isinstance(env, Environment) or not isinstance(env.physics, MujocoPhysics):
        raise TypeError(f"`split` takes an Environment on MujocoPhysics, not {env!r}.")
    model, spec = env.physics.backend.model.mj, env.action_spec()
    if not isinstance(spec, specs.Array) or spec.shape != (model.nu,):
        raise ValueError(
            f"`split` needs an action with a number for each of the {model.nu} actuators, not "
            f"{spec}."
        )
    return model


def local_views(model: mujoco.MjModel, groups: Sequence[Sequence[int]]) -> tuple[Any, ...]:
    """A `View` for each group of actuators, as MaMuJoCo has it at depth 1.

    The root is every joint that no actuator moves, in a tree of bodies where one does act.
    """
    driven = [list(dict.fromkeys(j for i in group for j in _moved(model, i))) for group in groups]
    actuated = sorted(set().union(*driven))
    trees = model.body_rootid[model.jnt_bodyid]
    root = [j for j in range(model.njnt) if j not in actuated and trees[j] in trees[actuated]]
    hidden = [place for joint in root for place in _whereabouts(model, joint)]

    def qpos(joints: Iterable[int]) -> list[int]:
        return _spans([*model.jnt_qposadr, model.nq], joints)

    def qvel(joints: Iterable[int]) -> list[int]:
        return _spans([*model.jnt_dofadr, model.nv], joints)

    def sensed(group: Sequence[int], own: list[int]) -> dict[str, list[int]]:
        near = [j for j in actuated if j not in own and any(_adjoin(model, j, x) for x in own)]
        starts, counts = model.actuator_actadr, model.actuator_actnum
        return {
            "position": qpos(own),
            "velocity": qvel(own),
            "activation": [int(starts[i] + k) for i in group for k in range(counts[i])],
            "neighbors": qpos(near),
            "root_position": [place for place in qpos(root) if place not in hidden],
            "root_velocity": qvel(root),
        }

    views = list(map(sensed, groups, driven))
    most = max(len(view["neighbors"]) for view in views)
    for view in views:  # so that agents of one size can share a policy
        view["neighbors"] += [-1] * (most - len(view["neighbors"]))
    return tuple(tuple((x, _FIELDS[x], tuple(v[x])) for x in _FIELDS if v[x]) for v in views)


def _moved(model: mujoco.MjModel, actuator: int) -> list[int]:
    """Its joint, or those of its fixed tendon."""
    kind, target = model.actuator_trntype[actuator], int(model.actuator_trnid[actuator, 0])
    if kind in ON_A_JOINT:
        return [target]
    if kind == _TRANSMISSION.mjTRN_TENDON.value:
        path = model.tendon_adr[target] + np.arange(model.tendon_num[target])
        if (model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_JOINT.value).all():
            return model.wrap_objid[path].tolist()
    raise ValueError(
        f"Actuator {model.actuator(actuator).name or actuator!r} acts on neither a joint nor a "
        'fixed tendon, so it has no local observation. Pass observation="full".'
    )


def _adjoin(model: mujoco.MjModel, *joints: int) -> bool:
    """Whether two joints touch one rigid piece: the one that either moves, or hangs from."""
    bodies = model.jnt_bodyid[list(joints)]
    first, second = ({x, model.body_weldid[model.body_parentid[x]]} for x in bodies)
    return bool(first & second)


def _whereabouts(model: mujoco.MjModel, joint: int) -> list[int]:
    """The places in qpos that tell only how far a body has travelled over the ground."""
    start, kind, body = model.jnt_qposadr[joint], model.jnt_type[joint], model.jnt_bodyid[joint]
    if kind == _JOINT.mjJNT_FREE.value:
        return [start, start + 1]
    axis = np.zeros(3)
    mujoco.mju_rotVecQuat(axis, model.jnt_axis[joint], model.body_quat[body])
    is_track = kind == _JOINT.mjJNT_SLIDE.value and not model.jnt_limited[joint]
    return [start] * bool(is_track and not model.body_parentid[body] and abs(axis[2]) < 1e-6)


def _spans(starts: Sequence[int], joints: Iterable[int]) -> list[int]:
    return [place for joint in joints for place in range(starts[joint], starts[joint + 1])]
