"""A policy's arrays, as nested dicts: in one file of Flax's msgpack, or in an Orbax folder."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from flax import serialization

from jaxrl._core.types import PyTree

_MISMATCH = "its arrays do not match their checksum"


def write(file: Path, arrays: dict[str, PyTree]) -> str:
    """Writes `file`, and returns its SHA-256."""
    data = serialization.msgpack_serialize(arrays)
    file.write_bytes(data)
    return hashlib.sha256(data).hexdigest()


def read(file: Path, sha256: str) -> dict[str, PyTree]:
    """The arrays that `write` put in `file`. Raises `ValueError` if it has changed since."""
    data = file.read_bytes()
    if hashlib.sha256(data).hexdigest() != sha256:
        raise ValueError(f"{_MISMATCH}, in {file.name}")
    return serialization.msgpack_restore(data)


def read_orbax(folder: Path, sha256: str, sizes: Mapping[str, int]) -> dict[str, PyTree]:
    """The arrays of format versions 1 to 3, given their SHA-256 and the size of each file."""
    import orbax.checkpoint as ocp  # takes a second, so only when it is needed

    for name, size in sizes.items():  # Orbax would print a traceback, and name no cause
        if (found := (folder / name).stat().st_size) != size:
            raise ValueError(f"{name} has {found:,} bytes, and was saved with {size:,}")
    me = jax.process_index()  # by default, Orbax waits for every host of a cluster
    alone = ocp.options.MultiprocessingOptions(me, {me}, barrier_sync_key_prefix=f"jaxrl_{me}")
    with ocp.StandardCheckpointer(multiprocessing_options=alone) as checkpointer:
        if (metadata := checkpointer.metadata(folder).item_metadata) is None:
            raise ValueError("the index of its arrays cannot be read")
        like = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), metadata.tree)
        arrays = checkpointer.restore(folder, like)
    data = b"".join(x.tobytes() for x in jax.tree.leaves(arrays))
    if hashlib.sha256(data).hexdigest() != sha256:
        raise ValueError(_MISMATCH)
    return arrays
