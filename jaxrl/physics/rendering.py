"""Draws simulation states with MuJoCo's renderer."""

import contextlib
import copy
import operator
from collections.abc import Callable, Iterator

import jax
import mujoco
import numpy as np
from numpy.typing import NDArray

from jaxrl._core import memory, messages, trees
from jaxrl.control import EnvState
from jaxrl.physics import MujocoPhysics, opengl
from jaxrl.physics.model import VARIABLE, among, path

Pixels = NDArray[np.uint8]
_Fields = dict[str, NDArray[np.floating]]

_SHOWN = ("qpos", "act", "ctrl", "mocap_pos", "mocap_quat")
_FREE_CAMERA = -1
_AIMING = (
    mujoco.mjtCamLight.mjCAMLIGHT_TARGETBODY.value,
    mujoco.mjtCamLight.mjCAMLIGHT_TARGETBODYCOM.value,
)
_SPARE_GEOMS = 10_000  # for what is drawn besides geoms, such as sites and tendons


def render(
    state: EnvState | MujocoPhysics,
    *,
    camera: int | str | None = None,
    width: int = 320,
    height: int = 240,
) -> Pixels:
    """Draws a state that has any leading axes, as uint8 RGB [..., height, width, 3]. Not in `jit`.

    `camera` is the name or number of one of the model's, or -1 for MuJoCo's default view. Without
    it, the model's first is used, passing over those that aim at a body if there is another. If it
    has none, the default view follows the centre of mass. `width` and `height` are in pixels.
    """
    physics = state.physics if isinstance(state, EnvState) else state
    if not isinstance(physics, MujocoPhysics):
        raise TypeError(
            f"`render` takes a MujocoPhysics or an EnvState with one, not {type(physics).__name__}."
        )
    if trees.is_traced(physics):
        raise TypeError(
            "`render` cannot run under `jit`, `vmap` or `scan`. Return the states and render them "
            "afterwards: they may have any leading axes."
        )
    count = np.size(physics.data.time)
    images = f"{count:,} images of {width:,} by {height:,} pixels"
    memory.check({images: 3 * count * width * height}, memory.of_host())
    with renderer(physics, camera, width, height) as draw:
        return draw(physics)


@contextlib.contextmanager
def renderer(
    like: MujocoPhysics, camera: int | str | None, width: int, height: int
) -> Iterator[Callable[[MujocoPhysics], Pixels]]:
    """`render` for many states with the model and overridden fields of `like`, set up once."""
    if min(operator.index(width), operator.index(height)) < 1:
        raise ValueError(f"An image must be at least 1 by 1 pixels, not {width} by {height}.")
    model = copy.copy(like.backend.model.mj)
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    # These shortcuts assume the poses that the model was compiled with.
    model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
    _reveal_hidden_bodies(model)
    scene = _Scene(model, camera)
    with opengl.context(model) as call:

        def draw(physics: MujocoPhysics) -> Pixels:
            shown = {name: getattr(physics.data, name) for name in _SHOWN}
            fields = jax.device_get((among(VARIABLE, physics.overrides), shown))
            images = np.empty((*np.shape(physics.data.time), height, width, 3), np.uint8)
            for index in np.ndindex(images.shape[:-3]):
                images[index] = call(
                    scene.render, *jax.tree.map(operator.itemgetter(index), fields)
                )
            return images

        yield draw


class _Scene:
    """A private model and its scene, which are rearranged for each image."""

    def __init__(self, model: mujoco.MjModel, camera: int | str | None) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, model.ngeom + _SPARE_GEOMS)
        self._options = mujoco.MjvOption()
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False  # as in dm_control
        self._camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self._camera)
        self._follows = camera is None and not model.ncam
        if not self._follows and (number := _camera_number(model, camera)) != _FREE_CAMERA:
            self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, number

    def render(self, context: mujoco.MjrContext, overrides: _Fields, state: _Fields) -> Pixels:
        self._override(overrides, context)
        self._pose(state)
        viewport = mujoco.MjrRect(0, 0, context.offWidth, context.offHeight)
        image = np.empty((viewport.height, viewport.width, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, context)
        mujoco.mjr_readPixels(image, None, viewport, context)
        return image[::-1]  # OpenGL's first row is the lowest

    def _override(self, fields: _Fields, context: mujoco.MjrContext) -> None:
        model = self._model
        new_terrain = (fields.get("hfield_data", model.hfield_data) != model.hfield_data).any()
        for name, value in fields.items():
            operator.attrgetter(path(name))(model)[...] = value
        for number in range(model.nhfield if new_terrain else 0):
            mujoco.mjr_uploadHField(model, context, number)

    def _pose(self, fields: _Fields) -> None:
        model, data = self._model, self._data
        for name, value in fields.items():
            getattr(data, name)[...] = value
        mujoco.mj_fwdKinematics(model, data)
        if self._follows:
            self._camera.lookat = data.subtree_com[0]
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            model, data, self._options, None, self._camera, everything, self._scene
        )


def _reveal_hidden_bodies(model: mujoco.MjModel) -> None:
    """Shows the geoms of each rigid body that has none in the groups that MuJoCo draws.

    Collision shapes are usually hidden behind a visual mesh. Where there is none, they are all
    that there is to see.
    """
    materials = np.append(model.mat_rgba[:, 3], 1)[model.geom_matid]  # no material is -1
    is_opaque = (model.geom_rgba[:, 3] > 0) & (materials > 0)
    is_drawn = mujoco.MjvOption().geomgroup[model.geom_group.clip(0, mujoco.mjNGROUP - 1)] > 0
    rigid = np.where(model.body_weldid, model.body_weldid, model.body_rootid)  # a fixed base too
    bodies = rigid[model.geom_bodyid]
    covered = np.append(bodies[is_drawn & is_opaque], rigid[model.skin_bonebodyid])
    model.geom_group[~np.isin(bodies, covered)] = 0


def _camera_number(model: mujoco.MjModel, camera: int | str | None) -> int:
    if isinstance(camera, str):
        names = [model.camera(number).name for number in range(model.ncam)]
        if not camera or camera not in names:
            raise ValueError(messages.unknown("camera", camera, names))
        return names.index(camera)
    if camera is None:  # one that aims at a body, such as the dog's ball, may miss the agent
        return int(np.isin(model.cam_mode, _AIMING).argmin())
    number = operator.index(camera)
    if not _FREE_CAMERA <= number < model.ncam:
        raise ValueError(
            f"There is no camera {number}. The model has {model.ncam}, numbered from 0, and "
            f"{_FREE_CAMERA} is MuJoCo's default view."
        )
    return number
