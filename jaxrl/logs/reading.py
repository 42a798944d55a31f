"""`read_batch`: finds the files, and gives each to the reader of its format."""

import contextlib
import errno
import glob
import gzip
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import IO, Any, cast

import pyarrow as pa

from jaxrl._core.types import Json, StrPath
from jaxrl.batch import SampleBatch, conversion
from jaxrl.logs import assembly, csv_table, json_lines, minari, parquet
from jaxrl.logs.chunks import Chunk, LogError, Source, located
from jaxrl.multi_agent.batch import MultiAgentBatch

_READERS = {
    ".json": json_lines.read,
    ".jsonl": json_lines.read,
    ".ndjson": json_lines.read,
    ".parquet": parquet.read,
    ".csv": csv_table.read,
    ".tsv": csv_table.read,
}
_SUFFIXES = (*_READERS, ".zip", *(f"{suffix}.gz" for suffix in _READERS))
_PACKED = re.compile(rf"({'|'.join(_READERS)})\.(gz|bz2|xz|zst|lz4|snappy)$|\.zip$", re.IGNORECASE)
_NOT_LOGS = ("__MACOSX", "_SUCCESS", "_metadata", "_common_metadata", "namespace_metadata.json")
_DAMAGE = (OSError, EOFError, RuntimeError, pa.ArrowException, zipfile.BadZipFile, zlib.error)


def read_batch(
    path: StrPath,
    columns: Mapping[str, Json] | None = None,
    *,
    labels: Mapping[str, Sequence[str]] | None = None,
    max_bytes: int = 2**32,
) -> SampleBatch | MultiAgentBatch:
    """Reads a file, a folder or a glob as one batch [rows]. A fault raises, naming its place.

    Args:
      path: Parquet, CSV, RLlib's JSON lines, zips or gzips of those, or Minari data sets.
      columns: for a column of the batch, its header in the file, the stem of numbered headers, a
        list or dict of those, or a constant: `{"obs": ["x", "v"], "rewards": "score"}`.
        None says that the file has no such column, whatever its headers.
      labels: for a column of text, the words that stand for 0, 1 and so on, as in
        `{"actions": ["low", "high"]}`. Without it they are sorted. See `SampleBatch.labels`.
      max_bytes: the most that any one file may decompress to.
    """
    files: list[list[Chunk]] = []
    left_out = set()
    for file in find_logs(Path(path).expanduser()):
        source = Source(columns or {}, labels or {}, max_bytes)
        files += _read(file, source)
        left_out |= source.left_out
    batch = assembly.assemble(files)
    conversion.report_left_out(left_out, "a batch cannot hold")
    return batch


def find_logs(path: Path) -> list[Path]:
    """Files, and the folders that are Minari data sets."""
    if path.is_file() and path.name in (minari.HDF5, minari.DESCRIPTION):
        path = path.parent if minari.is_data_set(path.parent) else path
    if path.is_file():
        if not path.name.lower().endswith(_SUFFIXES):
            raise ValueError(f"{path}: A log's name ends in one of {', '.join(_SUFFIXES)}.")
        return [path]
    roots = [path] if path.is_dir() else list(map(Path, glob.glob(str(path), recursive=True)))
    if not roots:
        raise FileNotFoundError(errno.ENOENT, "No file or folder matches", str(path))
    found = {file for root in roots if root.name not in _NOT_LOGS for file in _walk(root)}
    folders = {file for file in found if file.is_dir()}
    files = [file for file in found - folders if folders.isdisjoint(file.parents)]
    return sorted([*folders, *_logs(files, _SUFFIXES, path, bool(folders))], key=_in_order)


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir() or minari.is_data_set(path):
        yield path
        return
    for child in path.iterdir():
        if not _is_hidden(child.name):
            yield from _walk(child)


def _logs(
    names: Iterable[Any], suffixes: tuple[str, ...], where: object, has_more: bool
) -> list[Any]:
    """Those of `names` that have one of the `suffixes`. Nothing is passed over in silence."""
    names = sorted(names, key=_in_order)
    logs = [name for name in names if str(name).lower().endswith(suffixes)]
    if packed := [name for name in set(names) - set(logs) if _PACKED.search(str(name))]:
        raise LogError(
            f"{where}: {min(packed)} is a compressed log that cannot be read. Unpack it."
        )
    if not logs and not has_more:
        raise LogError(f"{where}: It holds no file that ends in {', '.join(suffixes)}.")
    if others := sorted(map(str, set(names) - set(logs))):
        listed = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
        warnings.warn(f"Passed over files in {where} that are not logs: {listed}", stacklevel=4)
    return logs


def _read(path: Path, source: Source) -> Iterator[list[Chunk]]:
    """The chunks of a file, or of each file in a zip."""
    if path.is_dir():
        yield _drain(minari.read(path, source), str(path))
    elif path.suffix.lower() == ".gz":
        yield _drain(_unzipped(path, source), str(path))
    elif path.suffix.lower() != ".zip":
        with path.open("rb") as stream:
            yield _drain(_dispatch(stream, str(path), source), str(path))
    else:
        with located(str(path)), _explaining(), zipfile.ZipFile(path) as archive:
            members = [x for x in archive.infolist() if not x.is_dir()]
            source.spend(sum(member.file_size for member in members))
            names = [x.filename for x in members if not any(map(_is_hidden, x.filename.split("/")))]
            for name in _logs(names, tuple(_READERS), path, has_more=False):
                with archive.open(name) as member:
                    yield _drain(_dispatch(member, f"{path}/{name}", source), f"{path}/{name}")


def _unzipped(path: Path, source: Source) -> Iterator[Chunk]:
    """A gzip file does not declare its size, so a first pass counts it."""
    with gzip.open(path) as stream:
        while block := stream.read(2**20):
            source.spend(len(block))
        stream.seek(0)
        yield from _READERS[PurePath(path.stem).suffix.lower()](
            cast(IO[bytes], stream), str(path), source
        )


def _dispatch(stream: IO[bytes], name: str, source: Source) -> Iterator[Chunk]:
    return _READERS[PurePath(name).suffix.lower()](stream, name, source)


def _drain(chunks: Iterator[Chunk], name: str) -> list[Chunk]:
    with located(name), _explaining():
        result = list(chunks)
        if not any(chunk.size for chunk in result):
            raise ValueError("It is empty: there are no rows.")
    return result


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    """The formats' libraries each have their own errors for a damaged file."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"It cannot be read: {error}") from error


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_LOGS


def _in_order(name: object) -> list[Any]:
    """A key that puts part-9 before part-10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"([0-9]+)", str(name)))]
