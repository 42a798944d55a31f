"""Writes a file whole or not at all, and one writer at a time."""

import contextlib
import functools
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

_DIGITS = 16
_LOCKS = f".draft.{'[0-9a-f]' * _DIGITS}.lock"


@contextlib.contextmanager
def drafting(path: Path, overwrite: bool = True, *, is_cache: bool = False) -> Iterator[Path]:
    """A file to write, which becomes `path` if the block succeeds. Its folder is checked first.

    Without `overwrite`, a file at `path` raises `FileExistsError`, also one that appears meanwhile.
    A cache checks its own entries and has thousands, so it is not synced, and is swept only once.
    """
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder.")
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is a device or a pipe, and only a regular file can be replaced.")

    def check_free() -> None:
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")

    with workspace(path, is_cache=is_cache) as folder:
        check_free()
        draft = folder / path.name
        yield draft
        if not is_cache:
            sync(draft)
        check_free()
        draft.replace(path)


@contextlib.contextmanager
def workspace(path: Path, *, is_cache: bool = False) -> Iterator[Path]:
    """An empty hidden folder beside `path`, for drafts of it, which goes when the block ends.

    Another thread or process that wants to write `path` waits until then. What killed writers
    have left beside `path` is removed.
    """
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:_DIGITS]
    lock = path.parent / f".draft.{digest}.lock"
    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            (_remove_abandoned_once if is_cache else remove_abandoned)(path.parent)
            folder = stack.enter_context(_holding(lock, blocking=True))
            folder.mkdir()
        except OSError as error:
            raise OSError(f"Cannot write in the folder {path.parent}: {error.strerror}.") from error
        yield folder


def remove_abandoned(parent: Path) -> None:
    """Removes the workspaces in `parent` whose writers were killed, and so hold no lock."""
    for lock in list(parent.glob(_LOCKS)):
        with contextlib.suppress(OSError), _holding(lock, blocking=False):  # in use, or not ours
            pass


_remove_abandoned_once = functools.cache(remove_abandoned)


def sync(path: Path) -> None:
    """Puts a file on the disk, so that a crash after it is renamed cannot leave it empty."""
    with path.open("r+b") as file:
        os.fsync(file)


@contextlib.contextmanager
def _holding(lock: Path, blocking: bool) -> Iterator[Path]:
    """Takes `lock`, and gives the free name of its workspace. Neither exists afterwards."""
    folder = lock.with_suffix("")
    with filelock.FileLock(lock, blocking=blocking):
        try:
            shutil.rmtree(folder, ignore_errors=True)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # a writer that waits for it then makes a new one
                lock.unlink()
