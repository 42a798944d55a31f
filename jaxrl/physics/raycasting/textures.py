"""Textures, filtered as OpenGL filters them: linearly, within and between mipmap levels."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics.raycasting.tables import row
from jaxrl.physics.raycasting.vectors import dot

_SHIFTS = np.array([0, 8, 16], np.int32)


class Atlas(NamedTuple):
    """Every level of every texture.

    Attributes:
      texels: int32, with a byte for each colour. Each face has a border of its neighbours.
      levels: int32 [levels, 3], the first texel, the width and the height of each.
    """

    texels: jax.Array | np.ndarray
    levels: jax.Array | np.ndarray


def is_cube(model: mujoco.MjModel, texture: int) -> bool:
    return bool(model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D.value)


def pack(
    model: mujoco.MjModel, finest: Mapping[int, int]
) -> tuple[Atlas, dict[int, tuple[int, int]]]:
    """The textures in `finest` from that level on, and the first and last row of their levels."""
    texels, levels, rows = [np.zeros(2, np.int32)], [(0, 1, 1)], {}
    for texture, skipped in finest.items():
        mipmaps = list(_mipmaps(_faces(model, texture)))
        first = len(levels)
        for faces in mipmaps[min(skipped, len(mipmaps) - 1) :]:
            levels.append((sum(map(len, texels)), faces.shape[2], faces.shape[1]))
            border = [(0, 0), (1, 1), (1, 1)]
            packed = (faces.round().astype(np.int32) << _SHIFTS).sum(axis=-1, dtype=np.int32)
            texels.append(
                np.pad(packed, border, "edge" if is_cube(model, texture) else "wrap").ravel()
            )
        rows[texture] = first, len(levels) - 1
    return Atlas(np.concatenate(texels), np.array(levels, np.int32)), rows


def _faces(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """[1 or 6, height, width, 3], from 0 to 255."""
    image = model.tex(texture).data[..., :3].astype(np.float32)
    if is_cube(model, texture):
        side = image.shape[1]
        return np.broadcast_to(image.reshape(-1, side, side, 3), (6, side, side, 3))
    if model.tex_colorspace[texture] == mujoco.mjtColorSpace.mjCOLORSPACE_SRGB.value:
        image = np.where(image <= 10, image / 12.92, 255 * ((image / 255 + 0.055) / 1.055) ** 2.4)
    return image[None]


def _mipmaps(faces: np.ndarray) -> Iterator[np.ndarray]:
    yield faces
    while max(faces.shape[1:3]) > 1:
        faces = _halve(_halve(faces, 1), 2)
        yield faces


def _halve(faces: np.ndarray, axis: int) -> np.ndarray:
    old = faces.shape[axis]
    places = (np.arange(new := max(old // 2, 1)) + 0.5) * old / new - 0.5
    low, high = (faces.take(f(places).astype(int), axis) for f in (np.floor, np.ceil))
    return low + (high - low) * (places % 1).astype(np.float32).reshape(-1, *[1] * (3 - axis))


def cube_uv(direction: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The coordinates [2] on a cube's face, and the number of that face: +x, -x, +y, ..., -z."""
    (x, y, z), axis = direction, jnp.argmax(jnp.abs(direction))
    depth = jnp.where(axis == 0, x, jnp.where(axis == 1, y, z))
    sign = jnp.where(depth < 0, -1, 1)
    u = jnp.where(axis == 0, -z, jnp.where(axis == 1, sign * x, x))
    v = jnp.where(axis == 1, z, -sign * y)
    return (1 + jnp.stack([u, v]) / depth) / 2, 2 * axis + (depth < 0)


def sample(
    atlas: Atlas, rows: jax.Array, face: jax.Array, uv: jax.Array, steps: jax.Array
) -> jax.Array:
    """The colour [3] of a pixel, from 0 to 1.

    Args:
      atlas: the textures.
      rows: [2], the first and last of this texture's levels.
      face: of a cube, or 0.
      uv: [2], from 0 to 1.
      steps: [2, 2], how far `uv` moves to the next pixel along each axis of the image.
    """
    across, down = steps * row(atlas.levels, rows[0])[None, 1:]
    level = _rough_log2(jnp.maximum(jnp.maximum(dot(across, across), dot(down, down)), 1)) / 2
    finer, coarser = (
        _bilinear(atlas, jnp.minimum(rows[0] + level.astype(int) + i, rows[1]), face, uv)
        for i in range(2)
    )
    return (finer + (level - jnp.floor(level)) * (coarser - finer)) / 255


def _rough_log2(x: jax.Array) -> jax.Array:
    """Linear between the powers of 2, as a float32's own bits are."""
    return jax.lax.bitcast_convert_type(x, jnp.int32) / 2**23 - 127


def _bilinear(atlas: Atlas, level: jax.Array, face: jax.Array, uv: jax.Array) -> jax.Array:
    start, width, height = row(atlas.levels, level)
    place = uv * jnp.stack([width, height]) + 0.5
    (x, y), (right, lower) = place.astype(int), place - jnp.floor(place)

    def line(y: jax.Array) -> jax.Array:
        first = start + (face * (height + 2) + y) * (width + 2) + x
        pair = jax.lax.dynamic_slice_in_dim(atlas.texels, first, 2, allow_negative_indices=False)
        one, other = ((pair[:, None] >> _SHIFTS[None]) & 255).astype(float)
        return one + right * (other - one)

    upper = line(y)
    return upper + lower * (line(y + 1) - upper)
