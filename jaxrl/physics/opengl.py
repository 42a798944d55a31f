"""Opens an OpenGL context that needs no display."""

import concurrent.futures
import contextlib
import functools
import importlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import mujoco

_OFF = ("disable", "disabled", "off", "false", "0")
_HEADLESS = ("egl", "osmesa")


class Unavailable(RuntimeError):
    """The host has no OpenGL, and the user has asked for none by name."""


@contextlib.contextmanager
def context(model: mujoco.MjModel) -> Iterator[Callable[..., Any]]:
    """Gives `call`: `call(function, *args)` runs `function(mjr_context, *args)`, which may draw.

    The context holds `model`'s assets, and draws into an offscreen buffer of the model's size.
    """
    setting = os.environ.get("MUJOCO_GL", "").strip().lower()
    if setting in _OFF:
        raise Unavailable(f"MUJOCO_GL={setting} turns OpenGL off. Unset it.")
    backend = setting or (_headless_backend() if sys.platform == "linux" else "")
    resources = contextlib.ExitStack()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:

        def run(function: Callable[..., Any], *args: Any) -> Any:
            # A thread has one current context, and dm_control counts on keeping the caller's.
            # Back ends with a window must stay on the caller's thread.
            if backend in _HEADLESS:
                return thread.submit(function, *args).result()
            return function(*args)

        try:
            drawing = run(_open, model, backend, setting, resources)
            yield lambda function, *args: run(function, drawing, *args)
        finally:
            run(resources.close)


def _open(
    model: mujoco.MjModel, backend: str, setting: str, resources: contextlib.ExitStack
) -> mujoco.MjrContext:
    try:
        module = importlib.import_module(f"mujoco.{backend}") if backend in _HEADLESS else mujoco
        window = module.GLContext(1, 1)  # nothing is drawn in the window itself
        resources.callback(window.free)
        window.make_current()
        drawing = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    except Exception as error:  # PyOpenGL reports a missing library in many ways
        if "Offscreen framebuffer" in str(error):
            size = f"{model.vis.global_.offwidth} by {model.vis.global_.offheight}"
            raise ValueError(f"OpenGL cannot draw an image as large as {size} here.") from error
        unset = f"MUJOCO_GL={setting} does not work here, so unset it. " if setting else ""
        raise (RuntimeError if setting else Unavailable)(
            f"Rendering needs OpenGL. {unset}Install OSMesa (on Debian or Ubuntu, `apt-get install "
            f"libosmesa6`), or a GPU driver with EGL. The cause: {error}."
        ) from error
    resources.callback(drawing.free)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, drawing)
    return drawing


@functools.cache
def _headless_backend() -> str:
    """EGL, unless only OSMesa works. MuJoCo's own default on Linux needs a display."""
    if (bound := os.environ.get("PYOPENGL_PLATFORM", "").lower()) in _HEADLESS:
        return bound
    return next(filter(_works, _HEADLESS), "egl")


def _works(backend: str) -> bool:
    """PyOpenGL binds a process to the first back end that it tries, so this tries in another."""
    trial = f"from mujoco.{backend} import GLContext; GLContext(1, 1).make_current()"
    return not subprocess.run([sys.executable, "-P", "-c", trial], capture_output=True).returncode
