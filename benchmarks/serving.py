"""The predictor's speed beside PyTorch and bare JAX, and the command's memory.

A miss exits with 1.
"""

from __future__ import annotations

import functools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import serving_contenders as contenders
from benchmarks.timing import Timing, compare, meets, peak_megabytes, run_parts

ROWS = 1_000_000
NETWORKS = ((64, 64), (256, 256))


def throughput(rounds: int) -> bool:
    print(
        "| network | predictor | PyTorch | bare | bare, in blocks | to PyTorch | to the best bare |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    met = []
    for hidden in NETWORKS:
        timings = _time(["predictor", "pytorch", "bare", "bare_in_blocks"], ROWS, hidden, rounds)
        ours, torch, *bare = (timing.rate for timing in timings)
        network, to_torch, to_bare = " x ".join(map(str, hidden)), ours / torch, ours / max(bare)
        times = " | ".join(f"{1000 * ROWS / timing.rate:,.0f} ms" for timing in timings)
        print(f"| {network} | {times} | {to_torch:.2f} | {to_bare:.2f} |", flush=True)
        gap = max(abs(timing.value / timings[0].value - 1) for timing in timings)
        met += [
            meets(f"{network}, to PyTorch,", to_torch, least=1.5),
            meets(f"{network}, to the bare forward pass,", to_bare, least=0.8),
            meets(f"{network}: the contenders' difference", gap, most=1e-4),
        ]
    return all(met)


def latency(rounds: int) -> bool:
    print("\n| one row: as a DataFrame | as an array | PyTorch, as a DataFrame | bare |")
    print("|--:|--:|--:|--:|")
    names = ["predictor", "predictor_on_an_array", "pytorch", "bare"]
    times = (f"{1e6 / timing.rate:,.0f} µs" for timing in _time(names, 1, NETWORKS[0], rounds))
    print(f"| {' | '.join(times)} |", flush=True)
    return True


def memory(rounds: int) -> bool:
    results: dict[str, list[tuple[float, float]]] = {"csv": [], "parquet": []}
    with tempfile.TemporaryDirectory() as folder:
        for rows in (ROWS, 10 * ROWS):
            # Elsewhere, because a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
                worker.submit(contenders.write_files, Path(folder), rows).result()
            for suffix, runs in results.items():
                runs.append(_run_command(folder, suffix))
    print(
        f"\n| format | {ROWS:,} rows | {10 * ROWS:,} rows | growth in memory |\n|---|--:|--:|--:|"
    )
    met = []
    for suffix, runs in results.items():
        cells, growth = (f"{x:,.0f} MB, {s:.0f} s" for x, s in runs), runs[1][0] / runs[0][0]
        print(f"| {suffix} | {' | '.join(cells)} | {growth:.2f} |")
        met.append(meets(f"the growth in memory for {suffix}", growth, most=1.1))
    return all(met)


def _time(names: list[str], rows: int, hidden: tuple[int, ...], rounds: int) -> list[Timing]:
    runs = {
        name: functools.partial(contenders.Contender, getattr(contenders, name), rows, hidden)
        for name in names
    }
    return list(compare(runs, rounds).values())


def _run_command(folder: str, suffix: str) -> tuple[float, float]:
    """Its peak memory in megabytes, and its seconds."""
    arguments = f"-m jaxrl predict policy in.{suffix} --out out.{suffix} --keep id --overwrite"
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments.split()], cwd=folder, stdout=sys.stderr)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit("jaxrl predict failed.")
    return peak_megabytes(usage), time.perf_counter() - start


if __name__ == "__main__":
    run_parts(__doc__, throughput, latency, memory)
