"""Nested dicts of NumPy arrays, in an Orbax folder."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np


def write(folder: Path, arrays: dict[str, Any]) -> dict[str, int]:
    """Returns the size of each file."""
    if jax.process_index():  # Orbax would write an index, and no arrays
        raise RuntimeError("Only process 0 can save a policy. Check `jax.process_index()` first.")
    # Orbax uses its folder's path as a glob, and writes no index if that has square brackets.
    with tempfile.TemporaryDirectory() as plain:
        with _checkpointer() as checkpointer:
            checkpointer.save(Path(plain, "arrays").resolve(), arrays)
        shutil.copytree(Path(plain, "arrays"), folder)
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def read(folder: Path, sizes: dict[str, int]) -> dict[str, Any]:
    for name, size in sizes.items():  # Orbax would print a traceback, and name no cause
        if (found := (folder / name).stat().st_size) != size:
            raise ValueError(f"{name} has {found:,} bytes, and was saved with {size:,}")
    with _checkpointer() as checkpointer:
        if (metadata := checkpointer.metadata(folder).item_metadata) is None:
            raise ValueError("the index of its arrays cannot be read")
        types = metadata.tree
        return checkpointer.restore(
            folder, jax.tree.map(lambda x: np.empty(x.shape, x.dtype), types)
        )


def checksum(arrays: dict[str, Any]) -> str:
    return hashlib.sha256(b"".join(x.tobytes() for x in jax.tree.leaves(arrays))).hexdigest()


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # takes a second, so only when it is needed

    me = jax.process_index()  # by default, Orbax waits for every host of a cluster
    alone = ocp.options.MultiprocessingOptions(me, {me}, barrier_sync_key_prefix=f"jaxrl_{me}")
    return ocp.StandardCheckpointer(multiprocessing_options=alone)
