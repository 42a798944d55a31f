"""Saves a policy as a folder: `policy.json` describes it, and Orbax holds its arrays."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.normalizer import Normalizer
from jaxrl.policies import MLPPolicy, Policy

FORMAT_VERSION = 1
_DESCRIPTION = "policy.json"
_ARRAYS = "arrays"


def save_policy(
    path: str | os.PathLike[str],
    policy: Policy,
    *,
    task: str | None = None,
    overwrite: bool = False,
) -> None:
    """Writes the folder `path`, whole or not at all. `overwrite` replaces only a saved policy.

    `task` names the task that commands should run the policy on, such as "cartpole-swingup".
    """
    path = Path(path).resolve()
    if type(policy) is not MLPPolicy:
        raise TypeError(f"Only an MLPPolicy can be saved, not a {type(policy).__name__}.")
    if not isinstance(task, str | None):
        raise TypeError(f"task must be a name such as 'cartpole-swingup', not {task!r}.")
    if policy.normalizer.count.ndim:
        raise ValueError("This is a stack of policies. Save them one at a time.")
    is_taken = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if is_taken and not _holds_only_a_policy(path):
        raise FileExistsError(f"{path} exists, and holds something other than a saved policy.")
    if is_taken and not overwrite:
        raise FileExistsError(f"{path} already holds a policy. Pass overwrite=True to replace it.")

    arrays = jax.tree.map(np.asarray, _to_arrays(policy))
    description = {
        "format_version": FORMAT_VERSION,
        "class": "MLPPolicy",
        "task": task,
        "hidden_sizes": policy.hidden_sizes,
        "observation": [{"name": name, "shape": shape} for name, shape in policy.layout],
        "sha256": _checksum(arrays),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        _write(draft / _ARRAYS, arrays)
        (draft / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", "utf-8")
        try:
            if path.exists():
                path.rename(old)
            draft.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


def load_policy(path: str | os.PathLike[str]) -> MLPPolicy:
    """The policy that `save_policy` wrote. Nothing in the folder is run as code."""
    path = Path(path).resolve()
    if not (path / _DESCRIPTION).is_file():
        raise FileNotFoundError(f"There is no saved policy at {path}: it has no {_DESCRIPTION}.")
    try:
        description = json.loads((path / _DESCRIPTION).read_bytes())
        version = description["format_version"]
        if version == FORMAT_VERSION:
            return _read(path, description)
    except Exception as error:  # Orbax and TensorStore raise many kinds
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"The policy at {path} is damaged: {cause}") from error
    raise ValueError(
        f"The policy at {path} has format version {version!r}, and this jaxrl reads version "
        f"{FORMAT_VERSION}. Upgrade jaxrl to load it."
    )


def saved_task(path: str | os.PathLike[str]) -> str | None:
    """The name of the task that was saved with a policy which `load_policy` accepts, if any."""
    return json.loads(Path(path, _DESCRIPTION).read_bytes()).get("task")


def _write(folder: Path, arrays: dict[str, Any]) -> None:
    # Orbax uses its folder's path as a glob, and writes no index if that has square brackets.
    with tempfile.TemporaryDirectory() as plain:
        with _checkpointer() as checkpointer:
            checkpointer.save(Path(plain, _ARRAYS).resolve(), arrays)
        shutil.copytree(Path(plain, _ARRAYS), folder)


def _read(path: Path, description: dict[str, Any]) -> MLPPolicy:
    with _checkpointer() as checkpointer:
        types = checkpointer.metadata(path / _ARRAYS).item_metadata.tree
        template = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), types)
        arrays = checkpointer.restore(path / _ARRAYS, template)
    if _checksum(arrays) != description["sha256"]:
        raise ValueError(f"its arrays do not match the checksum in {_DESCRIPTION}")

    arrays = jax.tree.map(jnp.asarray, arrays)
    return MLPPolicy(
        params=arrays["params"],
        log_scale=arrays["log_scale"],
        normalizer=Normalizer(**arrays["normalizer"]),
        bounds=(arrays["low"], arrays["high"]) if "low" in arrays else None,
        hidden_sizes=tuple(description["hidden_sizes"]),
        layout=tuple((part["name"], tuple(part["shape"])) for part in description["observation"]),
    )


def _to_arrays(policy: MLPPolicy) -> dict[str, Any]:
    """Spelled out, so that a change to the class cannot change the format unnoticed."""
    moments = policy.normalizer
    return {
        "params": policy.params,
        "log_scale": policy.log_scale,
        "normalizer": {"mean": moments.mean, "variance": moments.variance, "count": moments.count},
        **dict(zip(("low", "high"), policy.bounds or (), strict=False)),
    }


def _checksum(arrays: Any) -> str:
    return hashlib.sha256(b"".join(x.tobytes() for x in jax.tree.leaves(arrays))).hexdigest()


def _holds_only_a_policy(path: Path) -> bool:
    return path.is_dir() and {entry.name for entry in path.iterdir()} == {_DESCRIPTION, _ARRAYS}


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # takes a second, so only when it is needed

    return ocp.StandardCheckpointer()
