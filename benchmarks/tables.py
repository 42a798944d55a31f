"""The memory and time that `read_batch` takes for CSV files of several kinds.

A miss exits with 1.
"""

from __future__ import annotations

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.timing import meets, peak_megabytes, run_parts

LENGTH = 100  # of an episode


def steps(rows: int, width: int) -> pd.DataFrame:
    rng, t = np.random.default_rng(0), np.arange(rows) % LENGTH
    return pd.DataFrame(
        {"eps_id": np.arange(rows) // LENGTH, "t": t}
        | {f"obs_{i}": rng.normal(size=rows) for i in range(width)}
        | {"actions": rng.integers(0, 3, rows), "rewards": rng.normal(size=rows)}
        | {"action_prob": rng.uniform(0.1, 0.9, rows), "terminateds": (t == LENGTH - 1) * 1}
    )


def full_precision(path: Path, scale: float) -> None:
    steps(int(200_000 * scale), 24).to_csv(path, index=False)


def three_decimals(path: Path, scale: float) -> None:
    steps(int(2_000_000 * scale), 4).round(3).to_csv(path, index=False)


def spreadsheet(path: Path, scale: float) -> None:
    table = steps(int(1_000_000 * scale), 4).round(2)
    table["eps_id"] = "run-" + table["eps_id"].astype(str)
    table["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index, "min")
    table["actions"] = np.array(["low", "medium", "high"])[table["actions"]]
    table[::-1].to_csv(path, index=False, sep=";", decimal=",")


KINDS = {
    "24 features, all digits": full_precision,
    "4 features, three decimals": three_decimals,
    "decimal commas, words and timestamps, newest first": spreadsheet,
}


def memory(rounds: int) -> bool:
    print("| table | file | rise in peak memory | to the file | time |\n|---|--:|--:|--:|--:|")
    met = []
    for name, write in KINDS.items():
        with tempfile.TemporaryDirectory() as folder:
            small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
            write(small, 0.001)
            _in_new_process(write, large, 1)
            runs = [_in_new_process(_read, small, large) for _ in range(rounds)]
            size, (peak, seconds) = large.stat().st_size / 1e6, np.median(runs, axis=0)
        print(f"| {name} | {size:.0f} MB | {peak:.0f} MB | {peak / size:.1f} | {seconds:.1f} s |")
        met.append(meets(f"memory to the file's size, for {name},", peak / size, most=4))
    return all(met)


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        return worker.submit(function, *arguments).result()


def _read(small: Path, large: Path) -> tuple[float, float]:
    """The megabytes and seconds for `large`, once `small` has loaded the libraries."""
    import jax

    import jaxrl

    jaxrl.read_batch(small)
    before, start = peak_megabytes(resource.getrusage(resource.RUSAGE_SELF)), time.perf_counter()
    jax.block_until_ready(jaxrl.read_batch(large))
    seconds = time.perf_counter() - start
    return peak_megabytes(resource.getrusage(resource.RUSAGE_SELF)) - before, seconds


if __name__ == "__main__":
    run_parts(__doc__, memory, rounds=3)
