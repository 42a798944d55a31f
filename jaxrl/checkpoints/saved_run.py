"""A run in one file, so that one rename replaces it: NumPy's zip of arrays, with a description."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxrl._core import files
from jaxrl._core.types import Json, PyTree
from jaxrl.checkpoints import templates

FORMAT_VERSION = 3
_DESCRIPTION = "description"

_RENAMED_IN_2 = {
    "_critic": "critic_params",
    "_critics": "critic_params",
    "_global": "global_normalizer",
    "_optimizer": "opt_state",
    "_slow_critics": "target_critic_params",
    "_targets": "value_normalizer",
}
_PUBLIC_IN_2 = (
    "carry key kinematics learners log_temperature next_seed next_start overrides returns"
)
_RENAMED_IN_2 |= {f"_{name}": name for name in _PUBLIC_IN_2.split()}
_FORCES_OF_3 = {  # with the field of a simulation's data whose shape each has
    "cfrc_ext": "xfrc_applied",
    "qacc": "qvel",
    "qfrc_actuator": "qvel",
    "qfrc_constraint": "qvel",
}

Row = dict[str, float]


class SavedRun(NamedTuple):
    """A training checkpoint.

    Attributes:
      settings: all that decides the run.
      own: the parameters of the user's own environment and agent, as text.
      history: the metrics of each iteration so far. Before the first, there is no state.
      leaves, arrays: the learner's state.
      best_steps: when the best policy so far was evaluated, or 0. None if the run kept no best.
    """

    settings: dict[str, Json]
    own: dict[str, str]
    history: Sequence[Row] = ()
    leaves: Mapping[str, Json] = {}
    arrays: Mapping[str, np.ndarray] = {}
    best_steps: float | None = None

    def restore(self, template: PyTree) -> PyTree:
        """The learner's state, given the shapes of a fresh one."""
        is_x64 = any(leaf["dtype"] == "float64" for leaf in self.leaves.values())
        if is_x64 != jax.enable_x64.value:
            raise ValueError(f"The run must be resumed as it began: JAX_ENABLE_X64={is_x64:d}.")
        description = {"leaves": self.leaves, "settings": {}}
        if fault := templates.fault(template, description):
            raise ValueError(f"The checkpoint does not fit a fresh state of its task: {fault}.")
        return templates.fill(template, description, self.arrays)


def write(path: Path, run: SavedRun, state: PyTree) -> None:
    parts, arrays = templates.take_apart(state)
    description = {"format_version": FORMAT_VERSION, "settings": run.settings, "own": run.own}
    description["best_steps"] = run.best_steps
    text = json.dumps(description | {"history": run.history, "leaves": parts["leaves"]})
    with files.drafting(path) as draft:
        np.savez(draft, allow_pickle=False, **arrays, **{_DESCRIPTION: np.bytes_(text)})


def read(path: Path) -> SavedRun:
    """Nothing in the file is run as code, and the zip's checksums are checked."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as members:
            arrays = dict(members)
        description = json.loads(arrays.pop(_DESCRIPTION).item())
        if (version := description["format_version"]) in range(1, FORMAT_VERSION + 1):
            description = _from_version_1(description) if version == 1 else description
            if version < 3:
                _add_forces(description["leaves"], arrays)
            parts = [description[x] for x in ("settings", "own", "history", "leaves")]
            return SavedRun(*parts)._replace(
                arrays=arrays, best_steps=description.get("best_steps")
            )
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"The checkpoint {path} is damaged: {error}") from error
    raise ValueError(
        f"The checkpoint {path} has format version {version!r}, and this jaxrl reads versions up "
        f"to {FORMAT_VERSION}. Upgrade jaxrl to resume it."
    )


def _from_version_1(description: Json) -> Json:
    def rename(path: str) -> str:  # a quoted key, such as a policy's id, is the user's
        return re.sub(r"\[.*?\]|\w+", lambda x: _RENAMED_IN_2.get(x[0], x[0]), path)

    leaves = {rename(path): leaf for path, leaf in description["leaves"].items()}
    return description | {"own": {}, "leaves": leaves}


def _add_forces(leaves: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
    """Each step computes them afresh, and no task of an earlier version read them."""
    ending = "data.actuator_force"
    for data in [x.removesuffix("actuator_force") for x in leaves if x.endswith(ending)]:
        for name, like in _FORCES_OF_3.items():
            if leaf := leaves.get(data + like):
                leaves[data + name] = leaf | {"array": data + name}
                arrays[data + name] = np.zeros(leaf["shape"], leaf["dtype"])
