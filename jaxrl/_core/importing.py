"""Finds an object of the user's own by the name that they give on a command line."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path

_NAME = re.compile(r"(?P<module>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_]\w*)")


def is_name(text: str) -> bool:
    """Whether it has the form `file.py:name` or `package.module:name`."""
    return bool(_NAME.fullmatch(text))


def load(text: str) -> object:
    """Runs the file or imports the module, and gives what it calls by that name."""
    source, _, name = text.rpartition(":")
    if source.endswith(".py"):
        path = Path(source).expanduser().resolve(strict=True)
        if (module := sys.modules.get(str(path))) is None:
            spec = importlib.util.spec_from_file_location(str(path), path)
            if spec is None or spec.loader is None:
                raise ImportError(f"{source} cannot be imported.")
            # Dataclasses look their module up while it runs.
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[spec.name]
                raise
    else:
        module = importlib.import_module(source)
    if not hasattr(module, name):
        raise ValueError(f"{source} defines nothing called {name!r}.")
    return getattr(module, name)
