"""A run's folder, which one process has at a time."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

CHECKPOINT, CONFIG, METRICS, PLOT = "checkpoint.npz", "config.yaml", "metrics.csv", "curve.png"
POLICY, SNAPSHOTS, TENSORBOARD = "policy", "snapshots", "tensorboard"
_NAMES = CHECKPOINT, CONFIG, METRICS, PLOT, POLICY, SNAPSHOTS, TENSORBOARD
_DRAFTED = f"{CHECKPOINT}|{CONFIG}|{PLOT}|new|[0-9a-f]{{16}}"  # the last two are a policy's


def check_free(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out} is a file. --out takes a folder.")
    if (out / CHECKPOINT).exists():
        raise FileExistsError(f"{out} already holds a run. Add --resume, or choose another --out.")
    if taken := [name for name in _NAMES if (out / name).exists()]:
        raise FileExistsError(
            f"{out} holds {', '.join(taken)}, and no {CHECKPOINT}. Choose another --out."
        )


@contextlib.contextmanager
def claim(out: Path, is_new: bool) -> Iterator[None]:
    """The lock ends with the process, however that ends."""
    out.mkdir(parents=True, exist_ok=True)
    handle = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"Another process is training in {out}.") from None
        if is_new:
            check_free(out)
        _remove_drafts(out)
        yield
    finally:
        os.close(handle)


def _remove_drafts(out: Path) -> None:
    """What a killed run was in the middle of writing, and not what another command is."""
    for stem in (".draft", f".{POLICY}", f"{SNAPSHOTS}/.[0-9]*"):
        for draft in filter(Path.is_dir, list(out.glob(f"{stem}.????????"))):
            if all(re.fullmatch(_DRAFTED, x.name) for x in draft.iterdir()):
                shutil.rmtree(draft)
