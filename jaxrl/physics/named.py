"""Indexing by name, as in dm_control: `physics.named.data.xpos["torso", "z"]`."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import DTypeLike

from jaxrl._core import messages
from jaxrl._core.types import Array
from jaxrl.physics.model import Model

_OBJECT = mujoco.mjtObj
_ROWS_BY_PREFIX = {
    "actuator": _OBJECT.mjOBJ_ACTUATOR, "body": _OBJECT.mjOBJ_BODY, "cam": _OBJECT.mjOBJ_CAMERA,
    "eq": _OBJECT.mjOBJ_EQUALITY, "geom": _OBJECT.mjOBJ_GEOM, "hfield": _OBJECT.mjOBJ_HFIELD,
    "jnt": _OBJECT.mjOBJ_JOINT, "key": _OBJECT.mjOBJ_KEY, "light": _OBJECT.mjOBJ_LIGHT,
    "mat": _OBJECT.mjOBJ_MATERIAL, "sensor": _OBJECT.mjOBJ_SENSOR, "site": _OBJECT.mjOBJ_SITE,
    "tendon": _OBJECT.mjOBJ_TENDON,
}  # fmt: skip
_ROWS_BY_FIELD = {
    "qpos": "qpos", "qpos0": "qpos", "qpos_spring": "qpos", "qvel": "dof", "qfrc_applied": "dof",
    "qacc_warmstart": "dof", "ctrl": "actuator", "xfrc_applied": "body", "xpos": "body",
    "xquat": "body", "xmat": "body", "xipos": "body", "subtree_com": "body", "cvel": "body",
    "qacc": "dof", "qfrc_actuator": "dof", "qfrc_constraint": "dof", "cfrc_ext": "body",
}  # fmt: skip
_RAGGED = {  # an element owns a run of rows: the kind of element, where its run starts, the total
    "qpos": ("jnt", "jnt_qposadr", "nq"),
    "dof": ("jnt", "jnt_dofadr", "nv"),
    "act": ("actuator", "actuator_actadr", "na"),
    "sensordata": ("sensor", "sensor_adr", "nsensordata"),
}
_COLUMNS = {
    ("pos", "com", "axis", "size", "inertia"): ("x", "y", "z"),
    ("quat",): ("qw", "qx", "qy", "qz"),
    ("mat",): tuple(row + column for row in "xyz" for column in "xyz"),
    ("rgba",): ("r", "g", "b", "a"),
}

Axis = Mapping[str, int | slice]
Index: TypeAlias = Any  # what NumPy takes, with names in place of any numbers


@functools.lru_cache(maxsize=256)
def _rows(model: Model, kind: str) -> Axis:
    mj = model.mj
    if kind in _ROWS_BY_PREFIX:
        numbers = range(getattr(mj, f"n{kind}"))
        names = (mujoco.mj_id2name(mj, _ROWS_BY_PREFIX[kind], i) for i in numbers)
        return {name: i for i, name in enumerate(names) if name}
    if kind == "mocap":
        slots = {name: int(mj.body_mocapid[i]) for name, i in _rows(model, "body").items()}
        return {name: slot for name, slot in slots.items() if slot >= 0}
    if kind in _RAGGED:
        element, addresses, total = _RAGGED[kind]
        starts = getattr(mj, addresses)
        bounds = [*starts[starts >= 0].tolist(), getattr(mj, total)]
        runs = {
            # As in dm_control, a lone activation is a scalar, though a lone joint angle is not.
            start: start if kind == "act" and stop == start + 1 else slice(start, stop)
            for start, stop in itertools.pairwise(bounds)
        }
        return {name: runs.get(starts[i], slice(0)) for name, i in _rows(model, element).items()}
    return {}


def _columns(field: str) -> Axis:
    names = next((names for endings, names in _COLUMNS.items() if field.endswith(endings)), ())
    return {name: i for i, name in enumerate(names)}


@dataclasses.dataclass(frozen=True)
class NamedArray:
    """An array whose rows and columns take names, or lists of them, as well as numbers.

    Leading batch axes pass through. `field.at[names].set(values)` returns the changed array.
    """

    field: str
    array: Array
    axes: tuple[Axis, ...]

    def __getitem__(self, key: Index) -> Array:
        return self.array[self.index(key)]

    def __setitem__(self, key: Index, value: object) -> None:
        raise TypeError(
            f"Arrays cannot be changed in place. Pass `{self.field}.at[{key!r}].set(...)` to "
            "`physics.with_data` or `physics.with_model`."
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array, dtype, copy=copy)

    def __jax_array__(self) -> jax.Array:
        return jnp.asarray(self.array)

    def __len__(self) -> int:
        return len(self.array)

    @property
    def at(self) -> _Updater:
        return _Updater(self)

    def index(self, key: Index) -> tuple[Index, ...]:
        parts = key if isinstance(key, tuple) else (key,)
        if parts and parts[0] is ...:
            parts = (*[slice(None)] * (len(self.axes) - len(parts) + 1), *parts[1:])
        if len(parts) > len(self.axes):
            raise IndexError(f"{self.field} has {len(self.axes)} axes, not {len(parts)}.")
        numbers = [self._translate(*pair) for pair in zip(parts, self.axes, strict=False)]
        return ..., *numbers, *[slice(None)] * (len(self.axes) - len(parts))

    def _translate(self, part: Index, axis: Axis) -> Index:
        if isinstance(part, str):
            if part not in axis:
                raise KeyError(messages.unknown(f"element of {self.field} called", part, axis))
            return axis[part]
        if not isinstance(part, list | tuple | np.ndarray):
            return part
        names = np.asarray(part)
        if names.dtype.kind != "U":
            return names
        places = [self._translate(str(name), axis) for name in names.flat]
        if any(isinstance(place, slice) for place in places):
            return np.r_[tuple(places)]
        return np.reshape(places, names.shape)


@dataclasses.dataclass(frozen=True)
class _Updater:
    named: NamedArray

    def __getitem__(self, key: Index) -> Array:
        return jnp.asarray(self.named.array).at[self.named.index(key)]


class NamedFields:
    """Gives each array of a model or its data as a `NamedArray`."""

    def __init__(self, model: Model, source: object) -> None:
        self._model = model
        self._source = source

    def __getattr__(self, field: str) -> NamedArray:
        if field.startswith("_"):
            raise AttributeError(field)
        array = getattr(self._source, field)
        example = self._model.rest.get(field)
        rank = np.ndim(getattr(self._model.mj, field) if example is None else example)
        rows = _rows(self._model, _ROWS_BY_FIELD.get(field, field.split("_")[0]))
        return NamedArray(field, array, (rows, _columns(field), {})[:rank])


@dataclasses.dataclass(frozen=True)
class Named:
    model: NamedFields
    data: NamedFields
