"""Compiles MJCF, and adds to MuJoCo's errors the file, the line and the nearest match."""

import collections
import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from xml.parsers import expat

import mujoco

from jaxrl._core import messages
from jaxrl._core.types import StrPath

_MOST_PLACES = 3
_KINDS = ("body", "camera", "geom", "hfield", "joint", "material", "mesh", "site", "texture")


def from_path(path: StrPath) -> mujoco.MjModel:
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the path of an MJCF file.")
    if not path.exists():
        raise FileNotFoundError(f"Cannot load the model {str(path)!r}. {_missing(path)}")
    try:
        return mujoco.MjModel.from_xml_path(str(path.absolute()))
    except ValueError as error:
        if b"\0" in (text := path.read_bytes()):  # such as the UTF-16 of Windows' tools
            raise ValueError(f"{path} is not UTF-8 text, and cannot be loaded: {error}") from None
        raise _explain(str(error), _Outline(path, text, {})) from None


def from_string(xml: str, assets: Mapping[str, bytes]) -> mujoco.MjModel:
    try:
        return mujoco.MjModel.from_xml_string(xml, dict(assets))
    except ValueError as error:
        raise _explain(str(error), _Outline(Path("<string>"), xml, assets)) from None


@dataclasses.dataclass(frozen=True)
class _Element:
    file: Path
    line: int
    tag: str
    attributes: dict[str, str]


class _Outline:
    """The elements of a model and its includes. MuJoCo forgets which file each came from."""

    def __init__(self, file: Path, text: str | bytes, assets: Mapping[str, bytes]) -> None:
        self.file, self.assets = file, assets
        self.elements: list[_Element] = []
        self.malformed: list[Path] = []
        self._seen = {file}
        self._parse(file, text)

    def _parse(self, file: Path, text: str | bytes) -> None:
        def start(tag: str, attributes: dict[str, str]) -> None:
            self.elements.append(_Element(file, parser.CurrentLineNumber, tag, attributes))
            if tag == "include":
                self._include(attributes.get("file", ""), file.parent)

        parser = expat.ParserCreate("utf-8")  # as MuJoCo does, whatever the file declares
        parser.StartElementHandler = start
        try:
            parser.Parse(text, True)
        except expat.ExpatError:
            self.malformed.append(file)

    def _include(self, name: str, folder: Path) -> None:
        places = (self.file.parent / name, folder / name)
        file = Path(name) if name in self.assets else next(filter(Path.is_file, places), None)
        if file and (real := file.resolve()) not in self._seen:
            self._seen.add(real)
            self._parse(file, self.assets[name] if name in self.assets else file.read_bytes())


def _explain(error: str, outline: _Outline) -> Exception:
    """MuJoCo's error as `place: problem`. If nothing in it is recognised, its words are kept."""
    if syntax := re.search(r"Error=(XML_\w+) .* Line number=(\d+)", error):
        included = (file for file in outline.malformed if file != outline.file)
        file = next(included, outline.file) if "Include error" in error else outline.file
        return ValueError(f"{file}, line {syntax[2]}: The XML is not well formed ({syntax[1]}).")

    problem, _, source = re.sub(r"^(XML Error: |Error: )+", "", error).partition("\nElement ")
    if missing := re.search(r"Error opening file '(.*)'", problem):
        path = outline.file.parent / missing[1]
        users = [x for x in outline.elements if _names_file(x, path.name)]
        assets = outline.assets
        cause = messages.unknown("asset", str(path), assets) if assets else _missing(path)
        return FileNotFoundError(f"{_place(users, outline)}: {cause}")

    word = quoted[1] if (quoted := re.search(r"'(.*?)'", problem)) else None
    suspects = _suspects(source, word, outline)
    cause = (suspects and _misspelling(problem, word, suspects[0], outline)) or problem.strip()
    if not suspects and source:
        cause += f" (element {source.strip()})"
    return ValueError(f"{_place(suspects, outline)}: {cause}")


def _suspects(source: str, word: str | None, outline: _Outline) -> list[_Element]:
    """The elements that fit a source like `'geom', line 5` or `name 'hip', id 2, line 0`."""
    if not (clues := re.match(r"(name )?'(.*)',.* line (\d+)", source)):
        return []
    is_name, label, line = clues[1], clues[2], int(clues[3])
    # An element of an included file is said to be on line 0.
    found = [x for x in outline.elements if (x.line if x.file == outline.file else 0) == line]
    if not is_name:
        found = [x for x in found if x.tag == label]
    named = [x for x in found if is_name and _name(x) == label]
    mentioning = [x for x in found if word in x.attributes or _referring(x, word)]
    return [x for x in mentioning if x in named] or mentioning or named or found


def _misspelling(
    problem: str, word: str | None, element: _Element, outline: _Outline
) -> str | None:
    """Says which name is unknown and what is nearest to it, if that is the problem."""
    if "unrecognized element" in problem:
        tags = sorted({"worldbody", "frame", "replicate", "include", *_schema()})
        return None if element.tag in tags else messages.unknown("MJCF element", element.tag, tags)
    if "unrecognized attribute" in problem and word not in (known := _schema()[element.tag]):
        return messages.unknown(f"{element.tag} attribute", word, sorted(known)) if known else None
    if word is None:  # as in "unknown default childclass"
        word = next((x for key, x in element.attributes.items() if key in problem.split()), None)
    key = _referring(element, word)
    if not key or not re.search("unknown|not found|unrecognized name", problem):
        return None
    kind = key.rstrip("12").removeprefix("child")
    if kind == "class":
        names = [x.attributes.get("class", "") for x in outline.elements if x.tag == "default"]
    elif kind in _KINDS:
        names = [_name(x) for x in outline.elements if x.tag.removeprefix("free") == kind]
    else:
        kind, names = "element called", [_name(x) for x in outline.elements]
    return None if word in names else messages.unknown(kind, word, names)


def _referring(element: _Element, word: str | None) -> str | None:
    """The attribute by which `element` refers to `word`."""
    return next(
        (k for k, value in element.attributes.items() if value == word and k != "name"), None
    )


def _name(element: _Element) -> str:
    """An asset with no name takes its file's."""
    file = "" if element.tag == "include" else element.attributes.get("file", "")
    return element.attributes.get("name", Path(file).stem)


def _names_file(element: _Element, name: str) -> bool:
    files = (value for key, value in element.attributes.items() if key.startswith("file"))
    return any(re.split(r"[/\\]", file)[-1] == name for file in files)


def _place(suspects: list[_Element], outline: _Outline) -> str:
    places = list(dict.fromkeys(f"{x.file}, line {x.line}" for x in suspects))
    if len(places) > _MOST_PLACES:
        places = list(dict.fromkeys(str(x.file) for x in suspects))
    return " or ".join(places) or str(outline.file)


def _missing(path: Path) -> str:
    """Names the first part of `path` that does not exist, and the nearest one that does."""
    if path.exists():
        return f"{path} cannot be read as a file."
    lost = next(part for part in (path, *path.parents) if part.parent.is_dir())
    kind, is_kind = ("file", Path.is_file) if lost == path else ("folder", Path.is_dir)
    names = sorted(entry.name for entry in lost.parent.glob("*") if is_kind(entry))
    return messages.unknown(f"{kind} in {lost.parent.resolve()} called", lost.name, names)


def _schema() -> dict[str, set[str]]:
    """The attributes that each element can have, anywhere in a model."""
    _, *parts = re.split(r"(?:\(world\))?(\w+) \(.\)", mujoco.mj_printSchema(False, False))
    schema: dict[str, set[str]] = collections.defaultdict(set)
    for tag, attributes in zip(parts[::2], parts[1::2], strict=True):
        schema[tag].update(attributes.split())
    return schema
