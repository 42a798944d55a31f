"""A saved policy's folder: `policy.json` describes it, and names its arrays in `arrays/`."""

import contextlib
import json
import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from jaxrl._core import files
from jaxrl._core.types import PyTree
from jaxrl.checkpoints import arrays as stored
from jaxrl.checkpoints.descriptions import Description
from jaxrl.checkpoints.templates import Misfit

FORMAT_VERSION = 5
_DESCRIPTION, _ARRAYS = "policy.json", "arrays"
_TOKEN = re.compile(r"[0-9a-f]{16}(\.msgpack)?")


def write(path: Path, description: Description, arrays: dict[str, PyTree], overwrite: bool) -> None:
    """One rename makes the new policy current: the folder's, or else its description's."""
    with files.workspace(path) as scratch:
        is_taken = check_free(path, overwrite)
        draft, name = scratch / "new", f"{secrets.token_hex(8)}.msgpack"
        (draft / _ARRAYS).mkdir(parents=True)
        contents = {"arrays": name, "sha256": stored.write(draft / _ARRAYS / name, arrays)}
        text = json.dumps({"format_version": FORMAT_VERSION} | description | contents, indent=2)
        (draft / _DESCRIPTION).write_text(text + "\n", "utf-8")
        files.sync(draft / _ARRAYS / name)
        files.sync(draft / _DESCRIPTION)
        if not is_taken:
            draft.replace(path)
            return
        (draft / _ARRAYS / name).rename(path / _ARRAYS / name)
        (draft / _DESCRIPTION).replace(path / _DESCRIPTION)
        for entry in list((path / _ARRAYS).iterdir()):  # also those of a save that was killed
            if entry.name != name:
                entry.rename(draft / _ARRAYS / entry.name)


def read(path: Path) -> tuple[Description, dict[str, PyTree]]:
    """The description and the arrays of one save, even if another replaces it meanwhile."""
    description = _read_description(path)
    while True:
        try:
            with reading(path):
                return description, _read_arrays(path / _ARRAYS, description)
        except ValueError:
            before, description = description, _read_description(path)
            if description.get("arrays") == before.get("arrays"):
                raise


def check_free(path: Path, overwrite: bool) -> bool:
    """Raises unless a policy may be written at `path`. Returns whether one is there already."""
    is_taken = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if is_taken and not holds_only_a_policy(path):
        raise FileExistsError(f"{path} exists, and holds something other than a saved policy.")
    if is_taken and not overwrite:
        raise FileExistsError(f"{path} already holds a policy. Pass overwrite=True to replace it.")
    return is_taken


def holds_only_a_policy(path: Path) -> bool:
    return path.is_dir() and {entry.name for entry in path.iterdir()} == {_DESCRIPTION, _ARRAYS}


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns any error into a `ValueError` that calls the policy at `path` damaged."""
    try:
        yield
    except Misfit as error:
        raise ValueError(f"The policy at {path} does not fit the template: {error}") from None
    except Exception as error:  # Orbax and TensorStore raise many kinds
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"The policy at {path} is damaged: {cause}") from error


def _read_description(path: Path) -> Description:
    if not (path / _DESCRIPTION).is_file():
        raise FileNotFoundError(f"There is no saved policy at {path}: it has no {_DESCRIPTION}.")
    with reading(path):
        text = (path / _DESCRIPTION).read_bytes()
        if b'_fit.features.edges"' in text:  # before version 4, a `FittedBehavior` had other names
            text = re.sub(rb'(?<=[".])_fit\.', b"params.", text).replace(b'.whole"', b'.integers"')
        description = json.loads(text)
        version = description["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"The policy at {path} has format version {version!r}, and this jaxrl reads versions "
            f"up to {FORMAT_VERSION}. Upgrade jaxrl to load it."
        )
    if version < 5:
        with reading(path):
            _rename_settings(description)
    return description


def _rename_settings(description: Description) -> None:
    """Before version 5, an `MLPPolicy` within another class had these as fields of its own."""
    for own in (description, *description.get("policies", {}).values()):
        for name, value in list(own.get("settings", {}).items()):
            for field, owner in ("activation", "actor"), ("layout", "view"):
                own["settings"].setdefault(re.sub(rf"\b{field}$", f"{owner}.{field}", name), value)


def _read_arrays(folder: Path, description: Description) -> dict[str, PyTree]:
    version, sha256 = description["format_version"], description["sha256"]
    if version == 1:
        return stored.read_orbax(folder, sha256, {})
    if not _TOKEN.fullmatch(name := description["arrays"]):
        raise ValueError(f"{name!r} is not the name of its arrays")
    if version < 4:
        return stored.read_orbax(folder / name, sha256, description.get("files", {}))
    return stored.read(folder / name, sha256)
