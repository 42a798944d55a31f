"""A Minari data set, stored as HDF5, Arrow or Parquet. An episode has T + 1 observations."""

import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
from PIL import Image

from jaxrl._core.types import Json, PyTree
from jaxrl.logs import hdf5
from jaxrl.logs.chunks import Chunk, Source, located, numbered
from jaxrl.tables import arrow, binary, cells

DESCRIPTION, HDF5 = "metadata.json", "main_data.hdf5"
_OUTCOMES = {"rewards": "rewards", "terminateds": "terminations", "truncateds": "truncations"}


def is_data_set(folder: Path) -> bool:
    has_episodes = (folder / HDF5).is_file() or (folder / "0" / DESCRIPTION).is_file()
    return has_episodes and (folder / DESCRIPTION).is_file()


def read(folder: Path, source: Source) -> Iterator[Chunk]:
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        spaces = {
            f"{name}s": json.loads(description[f"{name}_space"])
            for name in ("observation", "action")
        }
        stored = _hdf5 if (folder / HDF5).is_file() else _tables
        steps = 0
        for number, episode in enumerate(stored(folder, description["total_episodes"], source)):
            with located(where := f"{folder}, episode {number}"):
                columns = _columns(number, episode, spaces, source)
            yield (chunk := source.chunk(columns, where, numbered(f"{where}, step", first=0)))
            steps += chunk.size
    except KeyError as error:
        raise ValueError(f"A part of this Minari data set is missing: {error}.") from error
    if steps != (total := description.get("total_steps", steps)):
        raise ValueError(f"It has {steps} steps, and its {DESCRIPTION} says {total}.")


def _columns(
    number: int, episode: Mapping[str, PyTree], spaces: Mapping[str, Json], source: Source
) -> dict[str, PyTree]:
    observations, actions = (_decode(x, episode[x], spaces[x], source) for x in spaces)
    size = len(jax.tree.leaves(observations)[0]) - 1
    columns = {ours: cells.numbers(theirs, episode[theirs]) for ours, theirs in _OUTCOMES.items()}
    columns["actions"] = actions
    if isinstance(episode["rewards"], pa.Array):  # a table pads these to its observations
        columns = jax.tree.map(lambda x: x[:size], columns)
    return columns | {
        "obs": jax.tree.map(lambda x: x[:-1], observations),
        "new_obs": jax.tree.map(lambda x: x[1:], observations),
        "eps_id": np.full(size, number),
        "t": np.arange(size),
    }


def _decode(name: str, stored: PyTree, space: Mapping[str, Json], source: Source) -> PyTree:
    if space["type"] in ("Dict", "Tuple"):
        if isinstance(stored, pa.StructArray):
            stored = arrow.fields_of(stored)
        parts = space["subspaces"]
        parts = parts if isinstance(parts, dict) else {str(i): x for i, x in enumerate(parts)}
        stored = {key.removeprefix("_index_"): x for key, x in stored.items()}
        return {key: _decode(f"{name}/{key}", stored[key], x, source) for key, x in parts.items()}
    shape = tuple(space.get("shape", ()))
    if isinstance(stored, pa.DictionaryArray):
        stored = stored.dictionary_decode()
    if isinstance(stored, pa.BinaryArray | pa.LargeBinaryArray):
        return _images(stored.to_pylist(), shape, source)
    if isinstance(stored, np.ndarray) and len(shape) > 1 and stored.ndim <= len(shape):
        return _images([frame.tobytes() for frame in stored], shape, source)
    values = cells.numbers(name, stored)
    return values.reshape(len(values), *shape) if shape else values


def _images(frames: list[bytes], shape: tuple[int, ...], source: Source) -> np.ndarray:
    images = [Image.open(io.BytesIO(frame), formats=["JPEG"]) for frame in frames]
    source.spend(sum(x.width * x.height * len(x.getbands()) for x in images))
    return np.stack([np.asarray(image).reshape(shape) for image in images])


def _hdf5(folder: Path, count: int, source: Source) -> Iterator[dict[str, PyTree]]:
    names = "observations", "actions", *_OUTCOMES.values()
    return hdf5.read(folder / HDF5, (f"episode_{i}" for i in range(count)), names, source.spend)


def _tables(folder: Path, count: int, source: Source) -> Iterator[dict[str, PyTree]]:
    for number in range(count):
        parts = []
        for path in sorted((folder / str(number)).glob("part-*")):
            with located(str(path)), path.open("rb") as stream:
                load = binary.load_parquet if path.suffix == ".parquet" else binary.load_ipc
                parts.append(load(stream, source.spend))
        if not parts:
            raise ValueError(f"Its episode {number} is missing.")
        yield arrow.columns_of(pa.concat_tables(parts))
