"""Draws simulation states with MuJoCo's renderer or, on a host without OpenGL, by casting rays."""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator

import jax
import mujoco
import numpy as np
from numpy.typing import NDArray

from jaxrl._core import trees
from jaxrl.control import EnvState
from jaxrl.physics import MujocoPhysics, opengl, raycasting
from jaxrl.physics.model import TERRAIN, VARIABLE, Model, among, path
from jaxrl.physics.raycasting import inventory, moment, optics

Pixels = NDArray[np.uint8]
_Fields = dict[str, NDArray[np.floating]]

_SHOWN = ("qpos", "act", "ctrl", "mocap_pos", "mocap_quat")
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
            "`render` cannot run under `jit`, `vmap` or `scan`. There, call `physics.render`, or "
            "return the states and render them afterwards: they may have any leading axes."
        )
    raycasting.check_size(height, width, np.size(physics.data.time))
    with renderer(physics, camera, width, height) as draw:
        return draw(physics)


@contextlib.contextmanager
def renderer(
    like: MujocoPhysics, camera: int | str | None, width: int, height: int
) -> Iterator[Callable[[MujocoPhysics], Pixels]]:
    """`render` for many states with the model and overridden fields of `like`, set up once."""
    raycasting.check_size(height, width)
    model = copy.copy(like.backend.model.mj)
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    # These shortcuts assume the poses that the model was compiled with.
    model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
    _reveal_hidden_bodies(model)
    scene = _Scene(model, _camera_number(model, camera))
    with contextlib.ExitStack() as stack:
        one: Callable[[_Fields, _Fields], Pixels]
        try:
            one = functools.partial(stack.enter_context(opengl.context(model)), scene.render)
        except opengl.Unavailable as absence:
            one = scene.ray_caster(absence, height, width)

        def draw(physics: MujocoPhysics) -> Pixels:
            shown = {name: getattr(physics.data, name) for name in _SHOWN}
            fields = jax.device_get((among(VARIABLE, physics.overrides), shown))
            images = np.empty((*np.shape(physics.data.time), height, width, 3), np.uint8)
            for index in np.ndindex(images.shape[:-3]):
                images[index] = one(*jax.tree.map(operator.itemgetter(index), fields))
            return images

        yield draw


class _Scene:
    """A private model and its scene, which are rearranged for each image."""

    def __init__(self, model: mujoco.MjModel, camera: int) -> None:
        self._model, self._data, self._compiled = model, mujoco.MjData(model), Model(model)
        self._scene = mujoco.MjvScene(model, model.ngeom + _SPARE_GEOMS)
        self._options = mujoco.MjvOption()
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False  # as in dm_control
        self._camera, self._number = mujoco.MjvCamera(), camera
        mujoco.mjv_defaultFreeCamera(model, self._camera)
        if camera >= 0:
            self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera

    def ray_caster(self, absence: Exception, height: int, width: int) -> Callable[..., Pixels]:
        """What stands in for `render` without OpenGL, if the model has only such shapes."""
        if names := inventory.undrawable(self._model):
            raise RuntimeError(f"{absence} Without OpenGL, jaxrl cannot draw {names}.") from absence

        def render(overrides: _Fields, state: _Fields) -> Pixels:
            self._pose(overrides, state)
            poses = {name: getattr(self._data, name) for name in moment.POSES}
            now = moment.Moment(jax.device_put(poses | overrides, may_alias=False), self._compiled)
            return np.asarray(raycasting.draw(now, self._number, height, width))

        return render

    def render(self, context: mujoco.MjrContext, overrides: _Fields, state: _Fields) -> Pixels:
        model, data = self._model, self._data
        new_terrain = (overrides.get(TERRAIN, model.hfield_data) != model.hfield_data).any()
        self._pose(overrides, state)
        for number in range(model.nhfield if new_terrain else 0):
            mujoco.mjr_uploadHField(model, context, number)
        if self._number == optics.FOLLOWING_CAMERA:
            self._camera.lookat = data.subtree_com[0]
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            model, data, self._options, None, self._camera, everything, self._scene
        )
        viewport = mujoco.MjrRect(0, 0, context.offWidth, context.offHeight)
        image = np.empty((viewport.height, viewport.width, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, context)
        mujoco.mjr_readPixels(image, None, viewport, context)
        return image[::-1]  # OpenGL's first row is the lowest

    def _pose(self, overrides: _Fields, state: _Fields) -> None:
        for name, value in overrides.items():
            operator.attrgetter(path(name))(self._model)[...] = value
        for name, value in state.items():
            getattr(self._data, name)[...] = value
        self._move_trackers()
        mujoco.mj_fwdKinematics(self._model, self._data)

    def _move_trackers(self) -> None:
        """A camera or light that tracks a body has its pose from constants, which must follow."""
        model, compiled = self._model, self._compiled
        turns = {
            x: compiled.rest["xmat"][getattr(model, f"{x}_bodyid")].reshape(-1, 3, 3)
            for x in ("cam", "light")
        }
        for kind, turn in turns.items():
            moved = getattr(model, f"{kind}_pos") - compiled.default(f"{kind}_pos")
            for name in (f"{kind}_pos0", f"{kind}_poscom0"):
                getattr(model, name)[...] = compiled.default(name) + np.einsum(
                    "nij,nj->ni", turn, moved
                )
        model.light_dir0 = np.einsum("nij,nj->ni", turns["light"], model.light_dir)
        for mat, turn, quat in zip(model.cam_mat0, turns["cam"], model.cam_quat, strict=True):
            mujoco.mju_quat2Mat(mat, quat)
            mat[:] = (turn @ mat.reshape(3, 3)).ravel()


def _reveal_hidden_bodies(model: mujoco.MjModel) -> None:
    """Shows the geoms of each rigid body that has none in the groups that MuJoCo draws.

    Collision shapes are usually hidden behind a visual mesh. Where there is none, they are all
    that there is to see.
    """
    materials = np.append(model.mat_rgba[:, 3], [1.0])[model.geom_matid]  # no material is -1
    is_opaque = (model.geom_rgba[:, 3] > 0) & (materials > 0)
    is_drawn = mujoco.MjvOption().geomgroup[model.geom_group.clip(0, mujoco.mjNGROUP - 1)] > 0
    rigid = np.where(model.body_weldid, model.body_weldid, model.body_rootid)  # a fixed base too
    bodies = rigid[model.geom_bodyid]
    covered = np.append(bodies[is_drawn & is_opaque], rigid[model.skin_bonebodyid])
    model.geom_group[~np.isin(bodies, covered)] = 0


def _camera_number(model: mujoco.MjModel, camera: int | str | None) -> int:
    if camera is not None:
        return optics.camera_number(model, camera)
    # One that aims at a body, such as the dog's ball, may miss the agent.
    return (
        int(np.isin(model.cam_mode, optics.AIMING).argmin())
        if model.ncam
        else optics.FOLLOWING_CAMERA
    )
