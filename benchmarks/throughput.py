"""Whole environment steps on the CPU, as a ratio to EnvPool's. A missed target exits with 1."""

from __future__ import annotations

import argparse
import os
import sys
from functools import partial

from benchmarks import chart, contenders
from benchmarks.timing import compare, meets

TASKS = {  # the ratio to reach, and the numbers of jaxrl and stock MJX environments
    "pendulum-swingup": (100, 1024, 64),
    "cartpole-swingup": (100, 1024, 64),
    "cheetah-run": (10, 1024, 64),
    "walker-walk": (10, 256, 64),
    "humanoid-walk": (1.2, 256, 8),  # with more, MJX's LAPACK calls can deadlock two threads
}
ENVPOOL_SIZES = (64, 256)  # the faster counts; each of its environments holds a copy of the model


def measure(name: str, rounds: int, *, others: bool) -> dict[str, float]:
    """Prints one task's rows, and returns each simulator's best rate."""
    (_, size, mjx_size), task = TASKS[name], name.split("-")
    entries = {f"jaxrl, {size}": partial(contenders.JaxrlSteps, *task, size)}
    pools = {f"EnvPool, {n}": partial(contenders.envpool_steps, *task, n) for n in ENVPOOL_SIZES}
    entries |= pools
    if others:
        entries["dm_control, 1"] = partial(contenders.dm_control_steps, *task)
        entries[f"stock MJX, {mjx_size}"] = partial(contenders.stock_mjx_steps, *task, mjx_size)

    timings = compare(entries, rounds)
    peer = max(timings[pool].rate for pool in pools)
    for label, timing in timings.items():
        print(
            f"| {name} | {label} | {timing.rate:,.0f} | {timing.rate / peer:.3g} "
            f"| {timing.setup_seconds:.0f} s | {timing.peak_megabytes:,.0f} MB |",
            flush=True,
        )
    return {label.split(",")[0]: x.rate for label, x in timings.items()} | {"EnvPool": peer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="leave out dm_control and stock MJX")
    parser.add_argument("--chart", metavar="FILE.svg", help="also draw the rates")
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    cores = len(os.sched_getaffinity(0))

    print(f"{cores} threads, median of {options.rounds} rounds\n")
    print("| task | simulator, environments | steps a second | to EnvPool | set-up | peak memory |")
    print("|---|---|--:|--:|--:|--:|")
    rates = {
        name: measure(name, options.rounds, others=not options.quick) for name in options.tasks
    }
    if options.chart:
        chart.draw(rates, cores, options.chart)
    met = [
        meets(name, x["jaxrl"] / x["EnvPool"], least=TASKS[name][0]) for name, x in rates.items()
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
