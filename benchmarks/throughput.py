"""Whole environment steps on the CPU, as a ratio to EnvPool's. A missed target exits with 1."""

from __future__ import annotations

import argparse
import os
import sys
from functools import partial

from benchmarks import contenders
from benchmarks.timing import compare

TASKS = {  # the ratio to reach, and the numbers of jaxrl and stock MJX environments
    "cartpole-swingup": (25, 1024, 64),
    "walker-walk": (3, 256, 64),
    "cheetah-run": (2.5, 1024, 64),
    "humanoid-walk": (0.9, 64, 8),  # with more, MJX's LAPACK calls can deadlock two threads
}
ENVPOOL_SIZES = (64, 256)  # the faster counts; each of its environments holds a copy of the model


def measure(name: str, rounds: int, *, others: bool) -> bool:
    """Prints one task's rows, and returns whether it met its target."""
    (target, size, mjx_size), task = TASKS[name], name.split("-")
    entries = {f"jaxrl, {size}": partial(contenders.jaxrl_steps, *task, size)}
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
    ratio = timings[f"jaxrl, {size}"].rate / peer
    if ratio < target:
        print(f"{name} missed its target: {ratio:.3g} is below {target}", file=sys.stderr)
    return ratio >= target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="leave out dm_control and stock MJX")
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"

    print(f"{contenders.threads()} threads, median of {options.rounds} rounds\n")
    print("| task | simulator, environments | steps a second | to EnvPool | set-up | peak memory |")
    print("|---|---|--:|--:|--:|--:|")
    met = [measure(name, options.rounds, others=not options.quick) for name in options.tasks]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
