"""Changes the sizes of a compiled model. MuJoCo cannot, so this rewrites its saved form."""

import math
from collections.abc import Mapping

import mujoco
import numpy as np
from mujoco.introspect import structs

_HEADER_BYTES = 20  # of a saved model, before its sizes
_ALIGNMENT = 64  # of the arrays in a model's buffer
_FIELDS = structs.STRUCTS["mjModel"].fields
_SIZES = [x.name for x in _FIELDS if str(x.type) == "mjtSize"]
_ARRAYS = {x.name: x.array_extent[0] for x in _FIELDS if x.array_extent}  # with what counts rows


def resized(model: mujoco.MjModel, fill: Mapping[str, int] = {}, **changes: int) -> mujoco.MjModel:
    """A copy with other sizes, such as `ntexdata`.

    Arrays lose their last rows, or gain rows of zeros, or of their integer in `fill`.
    """
    saved = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, saved)
    stored = saved[_HEADER_BYTES:][: 8 * len(_SIZES)].view(np.int64)
    before, after = (
        [_bytes(model, name, sizes.get(rows)) for name, rows in _ARRAYS.items()]
        for sizes in ({}, changes)
    )
    for name, size in (changes | {"nbuffer": model.nbuffer + _room(after) - _room(before)}).items():
        stored[_SIZES.index(name)] = size

    head, *arrays = np.split(saved, len(saved) - np.cumsum(before[::-1])[::-1])
    parts = (
        array[:size].tobytes()
        + np.full(size, fill.get(name, 0), np.int32).tobytes()[len(array) : size]
        for name, array, size in zip(_ARRAYS, arrays, after, strict=True)
    )
    return mujoco.MjModel.from_binary_path("m.mjb", {"m.mjb": b"".join([head.tobytes(), *parts])})


def _bytes(model: mujoco.MjModel, name: str, rows: int | None) -> int:
    """Of one of the model's arrays, with that number of rows if one is given."""
    array = getattr(model, name)
    array = np.frombuffer(array, np.uint8) if isinstance(array, bytes) else array
    return array.nbytes if rows is None else rows * array.itemsize * math.prod(array.shape[1:])


def _room(arrays: list[int]) -> int:
    return sum(-(-size // _ALIGNMENT) * _ALIGNMENT for size in arrays[:-1]) + arrays[-1]
