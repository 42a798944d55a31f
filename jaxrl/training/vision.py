"""What a run needs in order to learn from images."""

from __future__ import annotations

from collections.abc import Mapping

from jaxrl._core.types import EnvLike, Json
from jaxrl.control import wrapper_specs
from jaxrl.control.wrapper_specs import PIXELS, STACK, Wrappers, WrapperSpec

SETTINGS: dict[str, Json] = {"pixels": True, "image_size": 64, "camera": "0", "frame_stack": 3}
"""A run has these only if `pixels` is given."""

_LARGEST = {"num_envs": 32, "num_steps": 64, "buffer_size": 10_000, "warmup_steps": 2_000}


def is_wrapped(env: EnvLike) -> bool:
    return bool(wrapper_specs.named(wrapper_specs.of(env), PIXELS))


def wrappers(settings: Mapping[str, Json]) -> Wrappers:
    """Those that go around the task's action repeat."""
    if not settings.get("pixels"):
        return ()
    size, camera, depth = (settings[x] for x in ("image_size", "camera", "frame_stack"))
    camera = int(camera) if camera.removeprefix("-").isdecimal() else camera
    images = WrapperSpec(PIXELS, (size, size, camera, True))
    return (images, WrapperSpec(STACK, (depth,))) if depth > 1 else (images,)


def smaller_sizes(settings: Mapping[str, Json]) -> dict[str, Json]:
    """For a learner whose defaults suit states, which are a thousandth of an image."""
    return {name: min(settings[name], x) for name, x in _LARGEST.items() if name in settings}
