"""A run in one file, so that one rename replaces it: NumPy's zip of arrays, with a description."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl._core import files
from jaxrl.checkpoints import templates
from jaxrl.training.settings import Settings

FORMAT_VERSION = 1
_DESCRIPTION = "description"

Row = dict[str, float]


class Saved(NamedTuple):
    """`history` has the metrics of each iteration so far. Before the first, there is no state."""

    settings: Settings
    history: list[Row]
    leaves: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def state(self, template: Any) -> Any:
        description = {"leaves": self.leaves, "settings": {}}
        if fault := templates.fault(template, description):
            raise ValueError(f"The checkpoint does not fit a fresh state of its task: {fault}.")
        is_x64 = any(leaf["dtype"] == "float64" for leaf in self.leaves.values())
        if is_x64 != jax.enable_x64.value:
            raise ValueError(f"The run must be resumed as it began: JAX_ENABLE_X64={is_x64:d}.")
        return templates.fill(template, description, self.arrays)


def write(path: Path, settings: Settings, history: list[Row], state: Any) -> None:
    parts, arrays = templates.take_apart(state)
    description = {"format_version": FORMAT_VERSION, "settings": settings, "history": history}
    text = json.dumps(description | {"leaves": parts["leaves"]})
    with files.drafting(path) as draft:
        np.savez(draft, allow_pickle=False, **arrays, **{_DESCRIPTION: np.bytes_(text)})


def read(path: Path) -> Saved:
    """Nothing in the file is run as code, and the zip's checksums are checked."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as members:
            arrays = dict(members)
        description = json.loads(arrays.pop(_DESCRIPTION).item())
        if (version := description["format_version"]) == FORMAT_VERSION:
            settings, history, leaves = (description[x] for x in ("settings", "history", "leaves"))
            return Saved(settings, history, leaves, arrays)
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"The checkpoint {path} is damaged: {error}") from error
    raise ValueError(
        f"The checkpoint {path} has format version {version!r}, and this jaxrl reads versions up "
        f"to {FORMAT_VERSION}. Upgrade jaxrl to resume it."
    )
