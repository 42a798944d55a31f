"""Finds an object of the user's own by the name that they give on a command line."""

import functools
import importlib
import importlib.util
import inspect
import re
import sys
from pathlib import Path

_NAME = re.compile(r"(?P<module>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_]\w*)")


def is_name(text: str) -> bool:
    """Whether it has the form `file.py:name` or `package.module:name`."""
    return bool(_NAME.fullmatch(text))


def load(text: str) -> object:
    """Runs the file or imports the module, and gives what it calls by that name."""
    if not is_name(text):
        raise ValueError(f"Name code as in file.py:name or package.module:name, not {text!r}.")
    source, _, name = text.rpartition(":")
    if source.endswith(".py"):
        path = Path(source).expanduser().resolve(strict=True)
        _search_too(path.parent)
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
        _search_too(Path.cwd())
        module = importlib.import_module(source)
    if not hasattr(module, name):
        raise ValueError(f"{source} defines nothing called {name!r}.")
    return getattr(module, name)


def build(text: str) -> object:
    """What the function or class of that name gives without arguments, or else the object."""
    factory = load(text)
    if not inspect.isroutine(factory) and not isinstance(factory, type | functools.partial):
        return factory
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise ValueError(f"{text} must work without arguments, and is {error}.") from None
    return factory()


def without_folder(text: str) -> str:
    """For what is stored, which holds no path of this machine."""
    return Path(text).name if is_name(text) else text


def _search_too(folder: Path) -> None:
    """As `python file.py` and `python -m module` do, but last, so that nothing is shadowed."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
