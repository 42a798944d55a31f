"""Nested dicts of NumPy arrays, in an Orbax folder."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np


def write(folder: Path, arrays: dict[str, Any]) -> None:
    # Orbax uses its folder's path as a glob, and writes no index if that has square brackets.
    with tempfile.TemporaryDirectory() as plain:
        with _checkpointer() as checkpointer:
            checkpointer.save(Path(plain, "arrays").resolve(), arrays)
        shutil.copytree(Path(plain, "arrays"), folder)


def read(folder: Path) -> dict[str, Any]:
    with _checkpointer() as checkpointer:
        types = checkpointer.metadata(folder).item_metadata.tree
        return checkpointer.restore(
            folder, jax.tree.map(lambda x: np.empty(x.shape, x.dtype), types)
        )


def checksum(arrays: dict[str, Any]) -> str:
    return hashlib.sha256(b"".join(x.tobytes() for x in jax.tree.leaves(arrays))).hexdigest()


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # takes a second, so only when it is needed

    return ocp.StandardCheckpointer()
