"""Saves a policy as a folder: `policy.json` describes it, and Orbax holds its arrays."""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.io import arrays as stored
from jaxrl.io import files, templates
from jaxrl.normalizer import Normalizer
from jaxrl.policies import MLPPolicy, Policy

FORMAT_VERSION = 2
_DESCRIPTION = "policy.json"
_ARRAYS = "arrays"
_TOKEN = re.compile("[0-9a-f]{16}")
_OPTIONS: dict[str, Any] = {"activation": "tanh", "adaptive_scale": False, "num_choices": None}
"""An `MLPPolicy`'s, with what it means if a description lacks them."""

Own = TypeVar("Own", bound=Policy)


def save_policy(
    path: str | os.PathLike[str],
    policy: Policy,
    *,
    task: str | None = None,
    action_repeat: int = 1,
    preprocessor: Any = None,
    overwrite: bool = False,
) -> None:
    """Writes the folder `path`, whole or not at all. `overwrite` replaces only a saved policy.

    `task` names the task that commands should run the policy on, such as "cartpole-swingup",
    and `action_repeat` for how many of its steps an action lasts. `preprocessor` is for
    `RLPredictor.from_checkpoint`.
    """
    path = Path(path).expanduser().resolve()
    if not isinstance(policy, Policy):
        raise TypeError(f"Only a Policy can be saved, not a {type(policy).__name__}.")
    if not isinstance(task, str | None):
        raise TypeError(f"task must be a name such as 'cartpole-swingup', not {task!r}.")
    if not isinstance(action_repeat, int) or action_repeat < 1:
        raise ValueError(f"action_repeat must be a whole number from 1, not {action_repeat!r}.")
    if isinstance(policy, MLPPolicy) and policy.normalizer.count.ndim:
        raise ValueError("This is a stack of policies. Save them one at a time.")
    is_taken = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if is_taken and not _holds_only_a_policy(path):
        raise FileExistsError(f"{path} exists, and holds something other than a saved policy.")
    if is_taken and not overwrite:
        raise FileExistsError(f"{path} already holds a policy. Pass overwrite=True to replace it.")

    details, arrays = (_of_mlp if type(policy) is MLPPolicy else templates.take_apart)(policy)
    description = {"format_version": FORMAT_VERSION, "class": type(policy).__name__, "task": task}
    description |= {"action_repeat": action_repeat} | details
    description |= {"arrays": secrets.token_hex(8), "sha256": stored.checksum(arrays)}
    if preprocessor is not None:
        from jaxrl import preprocessors  # which imports pandas

        description["preprocessor"] = preprocessors.describe(preprocessor)
    _write(path, description, arrays, is_taken)


@overload
def load_policy(path: str | os.PathLike[str], template: None = None) -> MLPPolicy: ...
@overload
def load_policy(path: str | os.PathLike[str], template: Own) -> Own: ...
def load_policy(path: str | os.PathLike[str], template: Policy | None = None) -> Policy:
    """The policy that `save_policy` wrote. Nothing in the folder is run as code.

    So a class of your own needs a `template`: a policy of that class, with the same static fields
    and shapes. The values of its leaves do not matter.
    """
    return load(path, template)[0]


def load(
    path: str | os.PathLike[str], template: Policy | None, with_preprocessor: bool = False
) -> tuple[Policy, Any]:
    path = Path(path).expanduser().resolve()
    if not isinstance(template, Policy | None):
        raise TypeError(f"template must be an instance of the policy's class, not {template!r}.")
    if not (path / _DESCRIPTION).is_file():
        raise FileNotFoundError(f"There is no saved policy at {path}: it has no {_DESCRIPTION}.")
    with _reading(path):
        description = _description(path)
        refusal = _refusal(description, template)
    if refusal:
        raise ValueError(f"The policy at {path} {refusal}")

    with _reading(path):
        arrays = stored.read(
            path / _ARRAYS / (_token(description) or ""), description.get("files", {})
        )
        if stored.checksum(arrays) != description["sha256"]:
            raise ValueError(f"its arrays do not match the checksum in {_DESCRIPTION}")
        if template is not None and "leaves" in description:
            policy = templates.fill(template, description, arrays)
        else:
            policy = _to_mlp(description, arrays)
        if not with_preprocessor:
            return policy, None
        from jaxrl import preprocessors

        return policy, preprocessors.restore(description.get("preprocessor", ()))


def saved_task(path: str | os.PathLike[str]) -> str | None:
    """The name of the task that was saved with a policy which `load_policy` accepts, if any."""
    return _description(path).get("task")


def saved_action_repeat(path: str | os.PathLike[str]) -> int:
    return _description(path).get("action_repeat", 1)


def _description(path: str | os.PathLike[str]) -> dict[str, Any]:
    return json.loads(Path(path, _DESCRIPTION).expanduser().read_bytes())


def _write(path: Path, description: dict[str, Any], arrays: dict[str, Any], is_taken: bool) -> None:
    """One rename makes the new policy current: the folder's, or else its description's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        draft, folder = Path(scratch, "new"), Path(_ARRAYS, description["arrays"])
        description = description | {"files": stored.write(draft / folder, arrays)}
        (draft / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", "utf-8")
        for file in filter(Path.is_file, draft.rglob("*")):
            files.sync(file)
        if not is_taken:
            draft.replace(path)
            return
        replaced = None
        with contextlib.suppress(ValueError, LookupError, TypeError):  # it may be damaged
            replaced = _token(_description(path))
        (draft / folder).rename(path / folder)
        (draft / _DESCRIPTION).replace(path / _DESCRIPTION)
        for entry in list((path / _ARRAYS).iterdir()):  # another token may be a save in progress
            if entry.name == replaced or not _TOKEN.fullmatch(entry.name):
                shutil.move(entry, scratch)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise many kinds
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"The policy at {path} is damaged: {cause}") from error


def _refusal(description: dict[str, Any], template: Policy | None) -> str | None:
    if (version := description["format_version"]) not in range(1, FORMAT_VERSION + 1):
        return (
            f"has format version {version!r}, and this jaxrl reads versions up to "
            f"{FORMAT_VERSION}. Upgrade jaxrl to load it."
        )
    name, is_own = description["class"], "leaves" in description
    if template is None:
        advice = "It loads only in Python, with `template=`, a policy of that class."
        return f"is a {name}, whose code is not saved. {advice}" if is_own else None
    if type(template).__name__ != name:
        return (
            f"is a {name}, and the template a {type(template).__name__}. If the class was renamed, "
            f"rename it in {_DESCRIPTION} too."
        )
    fault = templates.fault(template, description) if is_own else None
    return fault and f"does not fit the template: {fault}."


def _token(description: dict[str, Any]) -> str | None:
    """The folder within `arrays` that is this policy's. In version 1, all of it was."""
    if description["format_version"] == 1:
        return None
    if not _TOKEN.fullmatch(token := description["arrays"]):
        raise ValueError(f"{token!r} is not the name of a folder of arrays")
    return token


def _of_mlp(policy: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Spelled out, so that a change to the class cannot change the format unnoticed."""
    moments = policy.normalizer
    arrays = {
        "params": policy.params,
        "log_scale": policy.log_scale,
        "normalizer": {"mean": moments.mean, "variance": moments.variance, "count": moments.count},
        **dict(zip(("low", "high"), policy.bounds or (), strict=False)),
    }
    observation = [{"name": name, "shape": shape} for name, shape in policy.layout]
    details = {"hidden_sizes": policy.hidden_sizes, "observation": observation}
    details |= {name: getattr(policy, name) for name in _OPTIONS}
    return details, jax.tree.map(np.asarray, arrays)


def _to_mlp(description: dict[str, Any], arrays: dict[str, Any]) -> MLPPolicy:
    arrays = jax.tree.map(jnp.asarray, arrays)
    return MLPPolicy(
        params=arrays["params"],
        log_scale=arrays["log_scale"],
        normalizer=Normalizer(**arrays["normalizer"]),
        bounds=(arrays["low"], arrays["high"]) if "low" in arrays else None,
        hidden_sizes=tuple(description["hidden_sizes"]),
        layout=tuple((part["name"], tuple(part["shape"])) for part in description["observation"]),
        **{name: description.get(name, absent) for name, absent in _OPTIONS.items()},
    )


def _holds_only_a_policy(path: Path) -> bool:
    return path.is_dir() and {entry.name for entry in path.iterdir()} == {_DESCRIPTION, _ARRAYS}
