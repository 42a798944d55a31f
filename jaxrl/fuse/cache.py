"""Keeps machine code on disk between runs."""

import functools
import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jax

from jaxrl._core import caches, files

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def digest(*parts: object) -> str:
    """A key that depends on the `repr` of every part, on this compiler and on JAX's version."""
    compiler = sources(Path(__file__).parent), sources(Path(files.__file__).parent), jax.__version__
    return hashlib.sha256(repr((compiler, parts)).encode()).hexdigest()


@functools.cache
def sources(folder: Path) -> str:
    """A digest of the Python files in a folder and its subfolders, with their names."""
    found = {x.relative_to(folder).as_posix(): x.read_bytes() for x in folder.rglob("*.py")}
    return hashlib.sha256(b"".join(b"%a\0%b\0" % x for x in sorted(found.items()))).hexdigest()


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry for `key`, from `build` if it is missing or damaged."""
    path = caches.directory() / f"{key}.kernel"
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        if checksum == _checksum(key, content):
            return content

    content = build()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.drafting(path, is_cache=True) as draft:
            draft.write_bytes(_checksum(key, content) + content)
    except OSError as error:
        warnings.warn(
            f"Cannot keep compiled kernels in {path.parent} ({error.strerror or error}), so every "
            "run will compile them again. Set JAXRL_CACHE_DIR to a folder that can be written.",
            stacklevel=2,
        )
    return content


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
