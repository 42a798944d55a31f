"""Encodes images as a GIF or MP4 file, which appears whole or not at all."""

from __future__ import annotations

import contextlib
import dataclasses
import fractions
import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jaxrl._core import files

Frame = NDArray[np.uint8]
"""An RGB image [height, width, 3]."""

_RGB = 3  # bytes of a pixel


@dataclasses.dataclass(frozen=True)
class Gif:
    path: Path
    shortest_frame = 0.04  # seconds: viewers slow down short frames, and each makes the file larger

    def bytes_held(self, frames: int) -> int:
        """For each pixel, while writing that many frames."""
        return _RGB + frames

    def write(self, frames: Iterable[Frame], period: float) -> None:
        """Pillow keeps every frame until the last, at a byte a pixel."""

        def timed(number: int, frame: Frame) -> Image.Image:
            image = Image.fromarray(frame)
            # Delays are whole hundredths of a second. Rounding the times keeps them from drifting.
            start, stop = (round(100 * period * n) for n in (number, number + 1))
            image.info["duration"] = 10 * (stop - start)
            return image

        images = (timed(number, frame) for number, frame in enumerate(frames))
        next(images).save(self.path, save_all=True, append_images=images, loop=0)


@dataclasses.dataclass(frozen=True)
class Mp4:
    path: Path
    width: int
    height: int
    shortest_frame = 1 / 60

    def bytes_held(self, frames: int) -> int:
        """For each pixel, while writing that many frames."""
        return _RGB

    def write(self, frames: Iterable[Frame], period: float) -> None:
        import av

        with av.open(self.path, "w") as container:
            rate = fractions.Fraction(1 / period).limit_denominator(1000)
            stream = container.add_stream("h264", rate)
            codec = stream.codec_context
            codec.width, codec.height, codec.pix_fmt = self.width, self.height, "yuv420p"
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())


@contextlib.contextmanager
def writer(path: Path, width: int, height: int, overwrite: bool = False) -> Iterator[Gif | Mp4]:
    """Checks on entry that `path` can be written, and replaces it if the block succeeds."""
    suffix = path.suffix.lower()
    if suffix not in (".gif", ".mp4"):
        raise ValueError(f"A video's name must end in .gif or .mp4, and {path} does not.")
    if suffix == ".mp4" and (width % 2 or height % 2):
        raise ValueError(f"An MP4's width and height must be even, not {width} and {height}.")
    if suffix == ".mp4" and not importlib.util.find_spec("av"):
        raise ImportError("An MP4 needs PyAV. Run `pip install av`, or write a .gif.")
    with files.drafting(path, overwrite) as draft:
        yield Gif(draft) if suffix == ".gif" else Mp4(draft, width, height)
