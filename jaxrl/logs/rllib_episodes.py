"""An episode as current RLlib records it: msgpack of its state, with arrays in msgpack-numpy."""

import jax
import msgpack
import numpy as np

from jaxrl._core.types import Json, PyTree
from jaxrl.logs import packed
from jaxrl.logs.chunks import Chunk, Source, located, numbered
from jaxrl.tables import cells


def read(item: bytes, where: str, source: Source) -> Chunk:
    locate = numbered(f"{where}, step", first=0)
    with located(where, locate):
        try:
            state = msgpack.unpackb(item, object_hook=_decode, strict_map_key=False)
            raw = _columns(state)
        except (KeyError, TypeError, AttributeError, msgpack.UnpackException) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"It is not the state of a single-agent episode: {cause}.") from error
    return source.chunk(raw, where, locate)


def _columns(state: dict[str, Json]) -> dict[str, PyTree]:
    rewards = _buffer(state["rewards"])
    observations = cells.numbers("observations", _buffer(state["observations"]))
    steps = np.arange(len(rewards))
    is_last = steps == len(rewards) - 1
    extras = {name: _buffer(x) for name, x in (state["extra_model_outputs"] or {}).items() if x}
    agent = {} if state["agent_id"] is None else {"agent_index": [state["agent_id"]] * len(steps)}
    return {
        **extras,
        **agent,
        "obs": jax.tree.map(lambda x: x[:-1], observations),
        "new_obs": jax.tree.map(lambda x: x[1:], observations),
        "actions": _buffer(state["actions"]),
        "rewards": rewards,
        "terminateds": is_last & bool(state["is_terminated"]),
        "truncateds": is_last & bool(state["is_truncated"]),
        "eps_id": [state["id_"]] * len(steps),
        "t": state["t_started"] + steps,
    }


def _buffer(buffer: dict[str, Json]) -> PyTree:
    """Its steps, without the lookback, which repeats the end of the fragment before."""
    data, start = buffer["data"], buffer["lookback"]
    if not buffer["finalized"]:
        return [_with_keys(row) for row in data[start:]]
    return jax.tree.map(lambda x: x[start:], _with_keys(data))


def _with_keys(value: Json) -> PyTree:
    """msgpack has made a list of any tuple of arrays."""
    if isinstance(value, list) and any(isinstance(x, np.ndarray | dict) for x in value):
        value = dict(enumerate(value))
    return {str(k): _with_keys(x) for k, x in value.items()} if isinstance(value, dict) else value


def _decode(node: dict[Json, Json]) -> PyTree:
    if b"nd" not in node:
        return node
    if node.get(b"kind") in (b"O", b"V"):  # a pickle, or records: never numbers
        return None
    values = np.frombuffer(node[b"data"], packed.number_type(node[b"type"]))
    return values.reshape(node.get(b"shape", ()))
