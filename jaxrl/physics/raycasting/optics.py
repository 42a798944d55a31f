"""Cameras and lights, where MuJoCo puts them."""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl._core import messages
from jaxrl.physics import quaternions
from jaxrl.physics.raycasting.moment import Moment
from jaxrl.physics.raycasting.shapes import Ray
from jaxrl.physics.raycasting.vectors import dot, frame_along, to_world, unit

FREE_CAMERA, FOLLOWING_CAMERA = -1, -2
"""MuJoCo's default view, and the same aimed at the centre of mass."""
HEADLIGHT = -1

_COLOURS = "ambient", "diffuse", "specular"
_MODE = mujoco.mjtCamLight
_TRACKING = _MODE.mjCAMLIGHT_TRACK.value, _MODE.mjCAMLIGHT_TRACKCOM.value
AIMING = _MODE.mjCAMLIGHT_TARGETBODY.value, _MODE.mjCAMLIGHT_TARGETBODYCOM.value


class Camera(NamedTuple):
    """Its image lies a unit of length along `forward`.

    From there, the image has its top left at `corner`. `right` and `down` are a pixel's sides.
    """

    pos: jax.Array
    forward: jax.Array
    corner: jax.Array
    right: jax.Array
    down: jax.Array

    def ray(self, place: jax.Array, is_orthographic: bool) -> Ray:
        """Through a `place` [2], in rows and columns. Along it, t is the depth."""
        offset = self.corner + place[0] * self.down + place[1] * self.right
        if is_orthographic:
            return Ray(self.pos + offset, self.forward)
        return Ray(self.pos, self.forward + offset)

    def mirrored(self, point: jax.Array, normal: jax.Array) -> Camera:
        vectors = self._replace(pos=self.pos - point)
        image = Camera(*(x - 2 * dot(x, normal) * normal for x in vectors))
        return image._replace(pos=image.pos + point)


class Light(NamedTuple):
    """OpenGL's. It shines along the last column of `mat`. A directional one has no `spot`."""

    pos: jax.Array
    mat: jax.Array
    ambient: jax.Array
    diffuse: jax.Array
    specular: jax.Array
    shadow_reach: jax.Array  # half the side of its shadow map; for a spot, at a distance of 1
    spot: Spot | None


class Spot(NamedTuple):
    least_cosine: jax.Array
    exponent: jax.Array
    attenuation: jax.Array


def camera_number(mj: mujoco.MjModel, camera: int | str) -> int:
    if isinstance(camera, str):
        names = [mj.camera(number).name for number in range(mj.ncam)]
        if not camera or camera not in names:
            raise ValueError(messages.unknown("camera", camera, names))
        return names.index(camera)
    if not hasattr(camera, "__index__"):
        raise TypeError(f"A camera is given by its name or number, not {camera!r}.")
    number = operator.index(camera)
    if not FREE_CAMERA <= number < mj.ncam:
        raise ValueError(
            f"There is no camera {number}. The model has {mj.ncam}, numbered from 0, and "
            f"{FREE_CAMERA} is MuJoCo's default view."
        )
    return number


def is_orthographic(mj: mujoco.MjModel, number: int) -> bool:
    if number < 0:
        return bool(mj.vis.global_.orthographic)
    return bool(mj.cam_projection[number] == mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC.value)


def clipping(mj: mujoco.MjModel) -> tuple[float, float]:
    """The least and the greatest depth that is drawn."""
    return mj.vis.map.znear * mj.stat.extent, mj.vis.map.zfar * mj.stat.extent


def camera(now: Moment, number: int, height: int, width: int) -> Camera:
    mj = now.mj
    pos, mat = _free_pose(now, number) if number < 0 else _camera_pose(now, number)
    fovy = mj.vis.global_.fovy if number < 0 else now["cam_fovy"][number]
    top = fovy / 2 if is_orthographic(mj, number) else jnp.tan(jnp.radians(fovy) / 2)
    half, centre = top * jnp.array([width / height, 1]), np.zeros(2)
    if number >= 0 and mj.cam_sensorsize[number, 1] and not is_orthographic(mj, number):
        focal, principal = mj.cam_intrinsic[number].reshape(2, 2)
        half, centre = mj.cam_sensorsize[number] / 2 / focal, principal * [1, -1] / focal
    x, y, z = mat.T
    corner = (centre[0] - half[0]) * x + (centre[1] + half[1]) * y
    return Camera(pos, -z, corner, 2 * half[0] / width * x, -2 * half[1] / height * y)


def light(now: Moment, number: int, eye: Camera) -> Light:
    mj = now.mj
    reach = jnp.asarray(mj.stat.extent * mj.vis.map.shadowclip)
    if number == HEADLIGHT:
        colours = {x: jnp.asarray(getattr(mj.vis.headlight, x)) for x in _COLOURS}
        return Light(eye.pos, frame_along(eye.forward), **colours, shadow_reach=reach, spot=None)
    pos, rotate = _mount(now, "light", number)
    direction = to_world(rotate, now["light_dir"][number])
    if (target := _target(now, "light", number)) is not None:
        direction = target - pos
    colours = {x: now[f"light_{x}"][number] for x in _COLOURS}
    found = Light(pos, frame_along(unit(direction)), **colours, shadow_reach=reach, spot=None)
    if mj.light_type[number] == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL.value:
        return found
    cutoff = math.radians(mj.light_cutoff[number])
    spot = math.cos(cutoff), mj.light_exponent[number], mj.light_attenuation[number]
    reach = jnp.tan(min(cutoff * mj.vis.map.shadowscale, math.radians(80)))
    return found._replace(shadow_reach=reach, spot=Spot(*map(jnp.asarray, spot)))


def _free_pose(now: Moment, number: int) -> tuple[jax.Array, jax.Array]:
    view = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(now.mj, view)
    turn, tilt = np.radians([view.azimuth, view.elevation])
    z = -np.array([np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)])
    x = np.array([np.sin(turn), -np.cos(turn), 0])
    target = now["subtree_com"][0] if number == FOLLOWING_CAMERA else jnp.array(view.lookat)
    return target + view.distance * z, jnp.stack([x, np.cross(z, x), z], axis=1)


def _camera_pose(now: Moment, number: int) -> tuple[jax.Array, jax.Array]:
    pos, rotate = _mount(now, "cam", number)
    if (target := _target(now, "cam", number)) is None:
        axes = (quaternions.rotate(now["cam_quat"][number], x) for x in jnp.eye(3))
        return pos, jnp.stack([to_world(rotate, x) for x in axes], axis=1)
    z = unit(pos - target)
    x = jnp.where(z[:2].any(), unit(jnp.cross(jnp.eye(3)[2], z)), jnp.eye(3)[0])
    return pos, jnp.stack([x, jnp.cross(z, x), z], axis=1)


def _mount(now: Moment, kind: str, number: int) -> tuple[jax.Array, jax.Array]:
    """The position of a camera or a light, and the rotation that its body gives it."""
    mode, body, compiled, from_body, from_centre = (
        getattr(now.mj, f"{kind}_{x}")[number] for x in ("mode", "bodyid", "pos", "pos0", "poscom0")
    )
    own = now[f"{kind}_pos"][number]
    if mode not in _TRACKING:
        rotate = now["xmat"][body].reshape(3, 3)
        return now["xpos"][body] + to_world(rotate, own), rotate
    rotate = jnp.asarray(now.model.rest["xmat"][body].reshape(3, 3))
    anchor, offset = ("xpos", from_body) if mode == _TRACKING[0] else ("subtree_com", from_centre)
    return now[anchor][body] + offset + to_world(rotate, own - compiled), rotate


def _target(now: Moment, kind: str, number: int) -> jax.Array | None:
    mode, body = (getattr(now.mj, f"{kind}_{x}")[number] for x in ("mode", "targetbodyid"))
    if mode not in AIMING or body < 0:
        return None
    return now["xpos" if mode == AIMING[0] else "subtree_com"][body]
