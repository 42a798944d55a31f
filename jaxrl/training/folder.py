"""A run's folder, which one process has at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxrl._core import files
from jaxrl.checkpoints import policy_folder

CHECKPOINT, CONFIG, METRICS, PLOT = "checkpoint.npz", "config.yaml", "metrics.csv", "curve.png"
POLICY, BEST, SNAPSHOTS, TENSORBOARD = "policy", "best_policy", "snapshots", "tensorboard"
TEACHER = "teacher"  # a run of its own
_LOCK = ".training.lock"
_NAMES = CHECKPOINT, CONFIG, METRICS, PLOT, POLICY, BEST, SNAPSHOTS, TENSORBOARD


def check_free(out: Path, overwrite: bool) -> None:
    """Raises unless a new run may start in `out`. Only a run's own files are ever replaced."""
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out} is a file. A run needs a folder.")
    if (out / CHECKPOINT).exists():
        if not overwrite:
            raise FileExistsError(
                f"{out} already holds a run. To go on, pass resume=True, or else overwrite=True."
            )
        for name in (POLICY, BEST):
            policy_folder.check_free(out / name, overwrite)
    elif taken := [name for name in _NAMES if (out / name).exists()]:
        raise FileExistsError(
            f"{out} holds {', '.join(taken)}, and no {CHECKPOINT}. Choose another folder."
        )


def check_teacher_free(out: Path, replaces_run: bool) -> None:
    """A folder of that name is the run's own only if there is a run."""
    if (out / TEACHER).exists() and not replaces_run:
        raise FileExistsError(f"{out} holds {TEACHER}, and no {CHECKPOINT}. Choose another folder.")


@contextlib.contextmanager
def claim(out: Path, is_new: bool = False, overwrite: bool = False) -> Iterator[None]:
    """Locks `out` and, for a new run, clears it. The lock ends with the process at the latest."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(out / _LOCK, blocking=False))
        except filelock.Timeout:
            raise FileExistsError(f"Another process is training in {out}.") from None
        stack.callback((out / _LOCK).unlink, missing_ok=True)
        if is_new:
            check_free(out, overwrite)
            _remove_run(out)
        files.remove_abandoned(out / SNAPSHOTS)
        yield


def _remove_run(out: Path) -> None:
    """Removes what a new run would not at once replace. The checkpoint stays until it does."""
    snapshots = [x for x in (out / SNAPSHOTS).glob("*") if x.name.isdecimal()]
    for path in filter(policy_folder.holds_only_a_policy, (*snapshots, out / POLICY, out / BEST)):
        with files.workspace(path) as scratch:
            path.rename(scratch / path.name)
    for name in (CONFIG, PLOT):
        (out / name).unlink(missing_ok=True)


def snapshot(out: Path, steps: float) -> Path:
    """Where the policy of the evaluation after so many steps lies."""
    return out / SNAPSHOTS / f"{steps:010}"
