"""Whole environment steps on the CPU, as a ratio to EnvPool's. A missed target exits with 1."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
from functools import partial

from benchmarks import chart, contenders
from benchmarks.timing import compare, meets

LEAST_RATIO, GEOMETRIC_MEAN = 0.9, 8
TARGETS = {  # by task, or else by domain
    "acrobot": 15,
    "cartpole-swingup": 100,
    "cheetah": 10,
    "fish": 15,
    "hopper": 5,
    "humanoid-walk": 1.2,
    "pendulum": 100,
    "reacher": 15,
    "swimmer-swimmer6": 15,
    "walker-walk": 10,
}

# The numbers of environments for jaxrl, and for EnvPool, whose fastest counts. Each of EnvPool's
# holds a copy of the model. The slow domains have few, so that a round of whole episodes is short.
USUAL_SIZES = 1024, (64, 256)
SIZES = {
    "dog": (16, (16,)),
    "fish": (1024, (64,)),
    "humanoid": (64, (64,)),
    "humanoid-walk": (256, (64, 256)),
    "humanoid_CMU": (16, (16,)),
    "manipulator": (64, (64,)),
    "quadruped": (32, (32,)),
    "stacker": (32, (32,)),
    "swimmer": (256, (64,)),
    "walker": (256, (64,)),
}
STOCK_MJX_SIZES = {  # the tasks that dm_control and stock MJX run too
    "pendulum-swingup": 64,
    "cartpole-swingup": 64,
    "cheetah-run": 64,
    "walker-walk": 64,
    "humanoid-walk": 8,  # with more, MJX's LAPACK calls can deadlock two threads
}


def measure(name: str, rounds: int, *, others: bool) -> dict[str, float]:
    """Prints one task's rows, and returns each simulator's best rate."""
    task = name.split("-")
    size, pool_sizes = SIZES.get(name, SIZES.get(task[0], USUAL_SIZES))
    entries = {f"jaxrl, {size}": partial(contenders.JaxrlSteps, *task, size)}
    pools = {f"EnvPool, {n}": partial(contenders.envpool_steps, *task, n) for n in pool_sizes}
    entries |= pools
    if others and (mjx_size := STOCK_MJX_SIZES.get(name)):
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


def target(name: str) -> float:
    return TARGETS.get(name, TARGETS.get(name.split("-")[0], LEAST_RATIO))


def main() -> None:
    os.environ.setdefault("MUJOCO_GL", "disable")
    from dm_control import suite

    every, usual = (["-".join(x) for x in tasks] for tasks in (suite.ALL_TASKS, suite.BENCHMARKING))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=every, default=every, metavar="TASK")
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
    ratios = {name: x["jaxrl"] / x["EnvPool"] for name, x in rates.items()}
    met = [meets(name, ratio, least=target(name)) for name, ratio in ratios.items()]
    if ratios.keys() >= set(usual):
        mean = statistics.geometric_mean(ratios[name] for name in usual)
        print(f"\nGeometric mean over the {len(usual)} benchmarking tasks: {mean:.3g}")
        met.append(meets("the geometric mean", mean, least=GEOMETRIC_MEAN))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
