"""Saves a policy as a folder: `policy.json` describes it, and Orbax holds its arrays."""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np

from jaxrl.io import arrays as stored
from jaxrl.io import descriptions, files
from jaxrl.policies import Policy

FORMAT_VERSION = 3
_SINGLE_VERSION = 2  # holds all but a joint policy, and older releases read it
_DESCRIPTION = "policy.json"
_ARRAYS = "arrays"
_TOKEN = re.compile("[0-9a-f]{16}")

Own = TypeVar("Own", bound=Policy)


def save_policy(
    path: str | os.PathLike[str],
    policy: Policy,
    *,
    task: str | None = None,
    action_repeat: int = 1,
    split: Mapping[str, Any] | None = None,
    preprocessor: Any = None,
    overwrite: bool = False,
) -> None:
    """Writes the folder `path`, whole or not at all. `overwrite` replaces only a saved policy.

    `task` names the task that commands should run the policy on, such as "cartpole-swingup",
    and `action_repeat` for how many of its steps an action lasts. For a `JointPolicy`, `split`
    has the other arguments of `multi_agent.split`, as in `{"agents": "2x3"}`. `preprocessor` is
    for `RLPredictor.from_checkpoint`.
    """
    path = Path(path).expanduser().resolve()
    if not isinstance(policy, Policy):
        raise TypeError(f"Only a Policy can be saved, not a {type(policy).__name__}.")
    if not isinstance(task, str | None):
        raise TypeError(f"task must be a name such as 'cartpole-swingup', not {task!r}.")
    if not isinstance(action_repeat, int) or action_repeat < 1:
        raise ValueError(f"action_repeat must be a whole number from 1, not {action_repeat!r}.")
    details, arrays = descriptions.take_apart(policy)
    if "policies" in details:
        details["split"] = _checked_split(split)
    elif split is not None:
        raise ValueError(f"Only a JointPolicy has a split, and this is a {details['class']}.")
    is_taken = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if is_taken and not _holds_only_a_policy(path):
        raise FileExistsError(f"{path} exists, and holds something other than a saved policy.")
    if is_taken and not overwrite:
        raise FileExistsError(f"{path} already holds a policy. Pass overwrite=True to replace it.")

    version = FORMAT_VERSION if "policies" in details else _SINGLE_VERSION
    description = {
        "format_version": version,
        "task": task,
        "action_repeat": action_repeat,
    } | details
    description |= {"arrays": secrets.token_hex(8), "sha256": stored.checksum(arrays)}
    if preprocessor is not None:
        from jaxrl import preprocessors  # which imports pandas

        description["preprocessor"] = preprocessors.describe(preprocessor)
    _write(path, description, arrays, is_taken)


@overload
def load_policy(path: str | os.PathLike[str], template: None = None) -> Any: ...
@overload
def load_policy(path: str | os.PathLike[str], template: Own) -> Own: ...
def load_policy(path: str | os.PathLike[str], template: Policy | None = None) -> Policy:
    """The policy that `save_policy` wrote. Nothing in the folder is run as code.

    So a class of your own needs a `template`: a policy of that class, with the same static fields
    and shapes. The values of its leaves do not matter.
    """
    return load(path, template)[0]


def load(
    path: str | os.PathLike[str],
    template: Policy | None,
    with_preprocessor: bool = False,
    policy_id: str | None = None,
) -> tuple[Policy, Any]:
    path = Path(path).expanduser().resolve()
    if not isinstance(template, Policy | None):
        raise TypeError(f"template must be an instance of the policy's class, not {template!r}.")
    if not (path / _DESCRIPTION).is_file():
        raise FileNotFoundError(f"There is no saved policy at {path}: it has no {_DESCRIPTION}.")
    with _reading(path):
        description = _description(path)
        refusal = _refusal(description) or descriptions.refusal(description, template, policy_id)
    if refusal:
        raise ValueError(f"The policy at {path} {refusal}")

    with _reading(path):
        arrays = stored.read(
            path / _ARRAYS / (_token(description) or ""), description.get("files", {})
        )
        if stored.checksum(arrays) != description["sha256"]:
            raise ValueError(f"its arrays do not match the checksum in {_DESCRIPTION}")
        policy = descriptions.put_together(description, arrays, template, policy_id)
        if not with_preprocessor:
            return policy, None
        from jaxrl import preprocessors

        return policy, preprocessors.restore(description.get("preprocessor", ()))


def saved_task(path: str | os.PathLike[str]) -> str | None:
    """The name of the task that was saved with a policy which `load_policy` accepts, if any."""
    return _description(path).get("task")


def saved_action_repeat(path: str | os.PathLike[str]) -> int:
    return _description(path).get("action_repeat", 1)


def saved_split(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    return _description(path).get("split")


def saved_agents(path: str | os.PathLike[str]) -> tuple[dict[Any, str], str | None]:
    """A joint policy's mapping, and the name of any `observation_fn`. Another has neither."""
    description = _description(path)
    return dict(description.get("mapping", ())), description.get("observation_fn")


def _checked_split(split: Any) -> dict[str, Any] | None:
    if split is None:
        return None
    if not isinstance(split, Mapping) or split.keys() - {"observation"} != {"agents"}:
        raise ValueError(f'split must have "agents", and may have "observation", unlike {split!r}.')
    return json.loads(json.dumps(dict(split), default=lambda x: np.asarray(x, int).tolist()))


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


def _refusal(description: dict[str, Any]) -> str | None:
    if (version := description["format_version"]) in range(1, FORMAT_VERSION + 1):
        return None
    return (
        f"has format version {version!r}, and this jaxrl reads versions up to {FORMAT_VERSION}. "
        "Upgrade jaxrl to load it."
    )


def _token(description: dict[str, Any]) -> str | None:
    """The folder within `arrays` that is this policy's. In version 1, all of it was."""
    if description["format_version"] == 1:
        return None
    if not _TOKEN.fullmatch(token := description["arrays"]):
        raise ValueError(f"{token!r} is not the name of a folder of arrays")
    return token


def _holds_only_a_policy(path: Path) -> bool:
    return path.is_dir() and {entry.name for entry in path.iterdir()} == {_DESCRIPTION, _ARRAYS}
