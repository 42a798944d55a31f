"""Ways to get one network's actions for a DataFrame with a column for each of walker's features."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SHAPES = {"height": (), "orientations": (14,), "velocity": (9,)}
COLUMNS = ["_".join([k, *map(str, i)]) for k, shape in SHAPES.items() for i in np.ndindex(shape)]
ACTIONS = [f"action{i}" for i in range(6)]
TORCH_BATCH, BARE_BLOCK = 4096, 16384


class Contender:
    """Calls `act`, which gives [rows, 6]. `value` shows that all compute the same."""

    def __init__(self, make: Callable[..., Callable[[], Any]], rows: int, hidden: tuple[int, ...]):
        self._rows, self._act = rows, make(policy(hidden), table(rows))
        actions = self._act()
        self.value = np.abs(np.vstack(actions if type(actions) is list else [actions])).mean(
            dtype=float
        )

    def __call__(self) -> int:
        self._act()
        return self._rows


def policy(hidden: tuple[int, ...]) -> Any:
    import jax
    from dm_env import specs

    import jaxrl

    spec = {name: specs.Array(shape, np.float32) for name, shape in SHAPES.items()}
    action_spec = specs.BoundedArray((len(ACTIONS),), np.float32, -30, 30)
    made = jaxrl.MLPPolicy.create(spec, action_spec, jax.random.key(0), hidden)
    moments = made.normalizer
    return made.replace(
        params=made.params | {"output": jax.tree.map(lambda x: 100 * x, made.params["output"])},
        normalizer=moments.replace(mean=moments.mean + 0.1, variance=2 * moments.variance),
    )


def table(rows: int) -> Any:
    """In float64, as pandas reads files."""
    import pandas as pd

    return pd.DataFrame(
        {x: np.random.default_rng(i).normal(size=rows) for i, x in enumerate(COLUMNS)}
    )


def predictor(policy: Any, frame: Any) -> Callable[[], Any]:
    import jaxrl

    made = jaxrl.RLPredictor(policy)
    return lambda: made.predict(frame)


def predictor_on_an_array(policy: Any, frame: Any) -> Callable[[], Any]:
    return predictor(policy, np.ascontiguousarray(frame, np.float32))


def bare(policy: Any, frame: Any, block: int | None = None) -> Callable[[], Any]:
    """The forward pass alone: its float32 inputs are on the device, and its results stay there."""
    import jax

    forward = jax.jit(jax.vmap(lambda p, x: p.distribution(x).mode(), (None, 0)))
    arrays = {
        k: frame.filter(like=k).to_numpy(np.float32).reshape(-1, *x) for k, x in SHAPES.items()
    }
    block = block or len(frame)
    starts = range(0, len(frame), block)
    parts = jax.device_put([{k: x[i : i + block] for k, x in arrays.items()} for i in starts])
    return lambda: jax.block_until_ready([forward(policy, part) for part in parts])


def bare_in_blocks(policy: Any, frame: Any) -> Callable[[], Any]:
    return bare(policy, frame, BARE_BLOCK)


def pytorch(policy: Any, frame: Any) -> Callable[[], Any]:
    """From a DataFrame to a DataFrame, with no checks."""
    import pandas as pd
    import torch

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # nor is it written

    def tensor(x: Any) -> Any:
        return torch.from_numpy(np.array(x, order="C"))

    names = [f"hidden_{i}" for i in range(len(policy.hidden_sizes))] + ["output"]
    layers = [
        (tensor(policy.params[x]["kernel"].T), tensor(policy.params[x]["bias"])) for x in names
    ]
    mean, deviation = tensor(policy.normalizer.mean), tensor(policy.normalizer.variance).sqrt()
    low, high = map(tensor, policy.bounds)
    middle, radius = (low + high) / 2, (high - low) / 2

    def forward(x: Any) -> Any:
        x = (x - mean).div_(deviation).clamp_(-10, 10)
        for weight, bias in layers:
            x = torch.nn.functional.linear(x, weight, bias).tanh_()
        return x.mul_(radius).add_(middle)

    @torch.inference_mode()
    def act() -> Any:
        batches = torch.from_numpy(frame[COLUMNS].to_numpy(np.float32)).split(TORCH_BATCH)
        actions = torch.cat([forward(batch) for batch in batches]).numpy()
        return pd.DataFrame(actions, frame.index, ACTIONS, copy=False)

    return act


def write_files(folder: Path, rows: int) -> None:
    """A policy, and a table with an id as CSV and as Parquet of a single row group."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    import jaxrl

    jaxrl.save_policy(folder / "policy", policy((64, 64)), overwrite=True)
    data = pa.table(table(rows).astype(np.float32).assign(id=np.arange(rows)))
    pyarrow.csv.write_csv(data, folder / "in.csv")
    pq.write_table(data, folder / "in.parquet", row_group_size=rows)
