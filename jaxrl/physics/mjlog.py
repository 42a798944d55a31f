"""Keeps MuJoCo's warnings off the console, or out of a MUJOCO_LOG.TXT in the current folder."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Literal

import mujoco

_LOCK = threading.Lock()
_BEFORE: dict[str, list[bool]] = {"console": [], "file": []}  # a setting for each open block


@contextlib.contextmanager
def muted(*sinks: Literal["console", "file"]) -> Iterator[None]:
    """The settings are global, and blocks on several threads may end in any order."""
    _set(sinks, is_muting=True)
    try:
        yield
    finally:
        _set(sinks, is_muting=False)


def _set(sinks: tuple[str, ...], is_muting: bool) -> None:
    with _LOCK:
        settings = mujoco.MjLogConfig.get()
        for sink in sinks:
            if is_muting:
                _BEFORE[sink].append(getattr(settings, f"logto_{sink}"))
            setattr(settings, f"logto_{sink}", not is_muting and _BEFORE[sink].pop())
        settings.set()
