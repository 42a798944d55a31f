"""A run's folder, which one process has at a time."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from jaxrl._core import files
from jaxrl.checkpoints import policy_folder

CHECKPOINT, CONFIG, METRICS, PLOT = "checkpoint.npz", "config.yaml", "metrics.csv", "curve.png"
POLICY, SNAPSHOTS, TENSORBOARD = "policy", "snapshots", "tensorboard"
_NAMES = CHECKPOINT, CONFIG, METRICS, PLOT, POLICY, SNAPSHOTS, TENSORBOARD


def check_free(out: Path, overwrite: bool) -> None:
    """Raises unless a new run may start in `out`. Only a run's own files are ever replaced."""
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out} is a file. --out takes a folder.")
    if (out / CHECKPOINT).exists():
        if not overwrite:
            raise FileExistsError(
                f"{out} already holds a run. Pass --resume to go on, or --overwrite to replace it."
            )
        policy_folder.check_free(out / POLICY, overwrite)
    elif taken := [name for name in _NAMES if (out / name).exists()]:
        raise FileExistsError(
            f"{out} holds {', '.join(taken)}, and no {CHECKPOINT}. Choose another --out."
        )


@contextlib.contextmanager
def claim(out: Path, is_new: bool, overwrite: bool = False) -> Iterator[None]:
    """Locks `out` and, for a new run, clears it. The lock ends with the process at the latest."""
    out.mkdir(parents=True, exist_ok=True)
    handle = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"Another process is training in {out}.") from None
        if is_new:
            check_free(out, overwrite)
            _remove_run(out)
        files.remove_abandoned(out / SNAPSHOTS)
        yield
    finally:
        os.close(handle)


def _remove_run(out: Path) -> None:
    """Removes what a new run would not at once replace. The checkpoint stays until it does."""
    snapshots = [x for x in (out / SNAPSHOTS).glob("*") if x.name.isdecimal()]
    for path in filter(policy_folder.holds_only_a_policy, (*snapshots, out / POLICY)):
        with files.workspace(path) as scratch:
            path.rename(scratch / path.name)
    for name in (CONFIG, PLOT):
        (out / name).unlink(missing_ok=True)
