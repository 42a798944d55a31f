"""Draws what MuJoCo's OpenGL renderer draws, as a pure function, by casting rays.

moment, inventory               what an image depends on, and what a model shows
scene, geoms, optics, tendons   one state as tables of shapes, a camera and lights
pixels                          the function of one pixel, which `fuse.on_grid` maps
casting, shapes                 what a ray hits
shading, textures               the colour there
"""

import operator

import jax

from jaxrl import fuse
from jaxrl._core import memory
from jaxrl.physics.raycasting import pixels, scene
from jaxrl.physics.raycasting.moment import Moment

_PIXELS = {"colour": pixels.colour, "depth": pixels.depth, "segmentation": pixels.label}


def check_size(height: int, width: int, count: int = 1) -> None:
    """Raises unless there can be so many such images."""
    if not all(hasattr(x, "__index__") for x in (height, width)):
        raise TypeError(f"An image's size is in whole pixels, not {width!r} by {height!r}.")
    if min(operator.index(width), operator.index(height)) < 1:
        raise ValueError(f"An image must be at least 1 by 1 pixels, not {width} by {height}.")
    images = f"{count:,} images of {width:,} by {height:,} pixels"
    memory.check({images: 3 * count * width * height}, memory.of_host())


@jax.jit(static_argnames=("camera_id", "height", "width", "kind"))
def draw(now: Moment, camera_id: int, height: int, width: int, kind: str = "colour") -> jax.Array:
    """An image [height, width, ...] of the "colour", the "depth" or the "segmentation"."""
    return fuse.on_grid(_PIXELS[kind], (height, width), scene.of(now, camera_id, height, width))
