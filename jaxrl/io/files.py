"""Writes a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file to write, which replaces `path` if the block succeeds. Its folder is checked first."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder.")
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is a device or a pipe, and only a regular file can be replaced.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".draft.", dir=path.parent)
    except OSError as error:
        raise OSError(f"Cannot write in the folder {path.parent}: {error.strerror}.") from error
    with scratch:
        draft = Path(scratch.name, path.name)
        yield draft
        sync(draft)
        draft.replace(path)


def sync(path: Path) -> None:
    """Puts a file on the disk, so that a crash after it is renamed cannot leave it empty."""
    with path.open("r+b") as file:
        os.fsync(file)
