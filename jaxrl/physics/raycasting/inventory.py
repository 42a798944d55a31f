"""What MuJoCo shows of a model by default, as far as that is known before any state is."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.physics.model import Model
from jaxrl.physics.raycasting import shapes, tendons, textures
from jaxrl.physics.raycasting.optics import HEADLIGHT

_GEOM, _LIGHT = mujoco.mjtGeom, mujoco.mjtLightType
_SHAPES = {
    _GEOM.mjGEOM_PLANE.value: shapes.PLANE,
    _GEOM.mjGEOM_SPHERE.value: shapes.ELLIPSOID,
    _GEOM.mjGEOM_ELLIPSOID.value: shapes.ELLIPSOID,
    _GEOM.mjGEOM_CAPSULE.value: shapes.CAPSULE,
    _GEOM.mjGEOM_CYLINDER.value: shapes.CYLINDER,
    _GEOM.mjGEOM_BOX.value: shapes.BOX,
}
_DRAWN_LIGHTS = _LIGHT.mjLIGHT_SPOT, _LIGHT.mjLIGHT_DIRECTIONAL
SOURCES = {
    "geom": mujoco.mjtObj.mjOBJ_GEOM,
    "site": mujoco.mjtObj.mjOBJ_SITE,
    "tendon": mujoco.mjtObj.mjOBJ_TENDON,
}
DEFAULT_RGBA = np.array([0.5, 0.5, 0.5, 1], np.float32)
OPAQUE = 0.995  # the least alpha that counts as 1
_MOST_LIGHTS, _MOST_NAMED = 8, 4  # the first is OpenGL's


class Item(NamedTuple):
    """One shape: a geom, a site, or a `piece` of a tendon. Without a material or texture, -1."""

    shape: int
    source: str
    number: int
    material: int
    texture: int
    piece: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Inventory:
    """Its `items` are in the order of their shapes.

    Attributes:
      model: whose they are.
      items: those that may be seen.
      lights: the numbers of those that shine, and -1 for the headlight.
      skybox: the number of its texture, or -1.
      mirror: the place in `items` of the one that reflects, or -1.
      horizon: that of the endless plane over which there is haze, or -1.
    """

    model: Model
    items: tuple[Item, ...]
    lights: tuple[int, ...]
    skybox: int
    mirror: int
    horizon: int

    @property
    def runs(self) -> dict[int, range]:
        """By shape, the places of its items."""
        kinds = [x.shape for x in self.items]
        return {x: range(kinds.index(x), kinds.index(x) + kinds.count(x)) for x in sorted({*kinds})}

    def textured(self, *, cube: bool) -> list[int]:
        """The shapes that have such a texture somewhere."""
        pairs = [(shapes.SKY, self.skybox), *((x.shape, x.texture) for x in self.items)]
        mj = self.model.mj
        return sorted({shape for shape, x in pairs if x >= 0 and textures.is_cube(mj, x) == cube})

    def casts_shadow(self, light: int) -> bool:
        mj = self.model.mj
        return bool(light != HEADLIGHT and mj.light_castshadow[light] and mj.vis.quality.shadowsize)


@functools.lru_cache(maxsize=64)
def of(model: Model, is_recoloured: bool) -> Inventory:
    """Raises `NotImplementedError` for what cannot be drawn.

    If the model `is_recoloured`, a shape whose alpha is 0 may come to be seen.
    """
    mj = model.mj
    if names := undrawable(mj, is_recoloured):
        raise NotImplementedError(
            f"`physics.render` cannot draw {names}. Move such a shape to group 3, turn such a "
            "light off, or use `jaxrl.render`, which then needs OpenGL."
        )
    items, skybox = _items(mj, is_recoloured), _skybox(mj)

    def reflects(x: Item) -> bool:
        is_flat = x.shape in (shapes.PLANE, shapes.BOX) and x.material >= 0
        return (
            is_flat
            and mj.mat_reflectance[x.material] > 0
            and _alpha(mj, x.source, x.number) >= OPAQUE
        )

    def first(places: Iterator[int]) -> int:
        return min(places, key=lambda i: (items[i].source, items[i].number), default=-1)

    endless = (
        i
        for i, x in enumerate(items)
        if x.shape == shapes.PLANE and not mj.geom_size[x.number, :2].any()
    )
    mirror = first(i for i, x in enumerate(items) if reflects(x))
    return Inventory(
        model, items, _lights(mj), skybox, mirror, first(endless) if skybox >= 0 else -1
    )


def undrawable(mj: mujoco.MjModel, is_recoloured: bool = False) -> str:
    """Names what the model may show that rays cannot draw, if anything."""
    names = list(_undrawable(mj, is_recoloured))
    if len(names) <= _MOST_NAMED:
        return ", ".join(names)
    return f"{', '.join(names[:_MOST_NAMED])} and {len(names) - _MOST_NAMED} more"


def _lights(mj: mujoco.MjModel) -> tuple[int, ...]:
    lights = [HEADLIGHT] * bool(mj.vis.headlight.active) + np.flatnonzero(mj.light_active).tolist()
    return tuple(lights[:_MOST_LIGHTS])


def _skybox(mj: mujoco.MjModel) -> int:
    is_sky = mj.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX.value
    return min(np.flatnonzero(is_sky).tolist(), default=-1)


def _items(mj: mujoco.MjModel, is_recoloured: bool) -> tuple[Item, ...]:
    return tuple(sorted(x for source in SOURCES for x in _items_of(mj, source, is_recoloured)))


def _items_of(mj: mujoco.MjModel, source: str, is_recoloured: bool) -> Iterator[Item]:
    for number in _shown(mj, source, is_recoloured):
        material = int(getattr(mj, f"{source}_matid")[number])
        roles = mj.mat_texid[material] if material >= 0 else None
        texture = -1 if roles is None else int(roles[mujoco.mjtTextureRole.mjTEXROLE_RGB])
        if source == "tendon":
            pieces = range(tendons.count_pieces(mj, number))
            yield from (Item(shapes.CAPSULE, source, number, material, texture, i) for i in pieces)
        elif (shape := _SHAPES.get(getattr(mj, f"{source}_type")[number])) is not None:
            yield Item(shape, source, number, material, texture)


def _shown(mj: mujoco.MjModel, source: str, with_clear: bool = False) -> list[int]:
    groups = getattr(mj, f"{source}_group").clip(0, mujoco.mjNGROUP - 1)
    numbers = np.flatnonzero(getattr(mujoco.MjvOption(), f"{source}group")[groups]).tolist()
    return [x for x in numbers if with_clear or _alpha(mj, source, x) > 0]


def _alpha(mj: mujoco.MjModel, source: str, number: int) -> float:
    rgba = getattr(mj, f"{source}_rgba")[number]
    if source == "flex":  # whose elements each have a material
        return float(rgba[3])
    material = getattr(mj, f"{source}_matid")[number]
    is_given = material >= 0 and (rgba == DEFAULT_RGBA).all()
    return float(mj.mat_rgba[material, 3] if is_given else rgba[3])


def _undrawable(mj: mujoco.MjModel, with_clear: bool) -> Iterator[str]:
    def called(kind: str, number: int) -> str:
        name = mujoco.mj_id2name(mj, getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}"), number)
        return f"{kind} {name or number!r}"

    def word(value: Any) -> str:
        return value.name.partition("_")[2].lower()

    for source in ("skin", "flex"):
        yield from (f"the {called(source, x)}" for x in _shown(mj, source))
    for source in ("geom", "site"):
        kinds = {x: getattr(mj, f"{source}_type")[x] for x in _shown(mj, source, with_clear)}
        yield from (
            f"the {word(_GEOM(y))} {called(source, x)}"
            for x, y in kinds.items()
            if y not in _SHAPES
        )
    yield from (
        f"the wrapping {called('tendon', x)}"
        for x in _shown(mj, "tendon", with_clear)
        if tendons.wraps(mj, x)
    )
    cranks = np.flatnonzero(mj.actuator_trntype == mujoco.mjtTrn.mjTRN_SLIDERCRANK.value)
    yield from (f"the slider-crank of {called('actuator', x)}" for x in cranks.tolist())
    for light in (x for x in _lights(mj) if x != HEADLIGHT):
        if (kind := _LIGHT(mj.light_type[light])) not in _DRAWN_LIGHTS:
            yield f"the {word(kind)} {called('light', light)}"
    for texture in sorted({_skybox(mj), *(x.texture for x in _items(mj, False))} - {-1}):
        if mj.tex_nchannel[texture] < 3 or mj.tex_adr[texture] < 0 or not mj.tex_width[texture]:
            yield f"the {called('texture', texture)}, which holds no RGB pixels"
