"""Times contenders side by side, each in a process of its own. The first finds a cold cache."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import math
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor

from benchmarks.contenders import Run

_SECONDS_A_ROUND = 1.0
_run: Run  # in a worker, its contender


@dataclasses.dataclass(frozen=True)
class Timing:
    rates: list[float]  # steps a second, in each round
    setup_seconds: float  # imports, loading and compiling
    peak_megabytes: float  # of host memory
    buffer_megabytes: float  # that XLA plans for a run, if the contender says
    value: float  # that a run computed, if the contender says

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def compare(contenders: Mapping[str, Callable[[], Run]], rounds: int) -> dict[str, Timing]:
    """The contenders take turns, so that a machine whose speed drifts treats them alike."""
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in contenders}
        setups = {n: w.submit(_set_up, contenders[n], cache).result() for n, w in workers.items()}
        rates = [{n: w.submit(_rate).result() for n, w in workers.items()} for _ in range(rounds)]
        return {
            name: Timing([row[name] for row in rates], setups[name], *w.submit(_findings).result())
            for name, w in workers.items()
        }


def meets(label: str, figure: float, *, least: float = 0, most: float = math.inf) -> bool:
    """Whether a figure is on target. If not, it says so."""
    if not least <= figure <= most:
        print(f"Missed: {label} is {figure:.3g}, not in [{least}, {most}]", file=sys.stderr)
    return least <= figure <= most


def run_parts(description: str | None, *functions: Callable[[int], bool], rounds: int = 5) -> None:
    """A command line for parts that take a number of rounds, and say if their targets are met."""
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=rounds)
    options = parser.parse_args()
    met = [parts[name](options.rounds) for name in options.parts]
    sys.exit(not all(met))


def peak_megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _set_up(contender: Callable[[], Run], cache: str) -> float:
    global _run
    os.environ["JAXRL_CACHE_DIR"] = cache
    os.chdir(cache)  # MuJoCo may write a log
    start = time.perf_counter()
    _run = contender()
    return time.perf_counter() - start


def _rate() -> float:
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < _SECONDS_A_ROUND:
        steps += _run()
    return steps / (time.perf_counter() - start)


def _findings() -> tuple[float, float, float]:
    peak = peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
    buffers, value = (getattr(_run, name, math.nan) for name in ("buffer_bytes", "value"))
    return peak, buffers / 1e6, value
