"""Whole environment steps on the CPU, as a ratio to EnvPool's. A missed target exits with 1."""

from __future__ import annotations

import argparse
import math
import os
import statistics
import sys
from functools import partial

from benchmarks import chart, contenders
from benchmarks.timing import compare, meets

LEAST_RATIO, GEOMETRIC_MEAN = 0.9, 55
TARGETS = {  # by task, or else by domain
    "acrobot": 15,
    "cartpole-swingup": 100,
    "cheetah": 10,
    "fish": 15,
    "hopper": 5,
    "humanoid-walk": 8,
    "humanoid_CMU-walk": 4,
    "manipulator-bring_ball": 4,
    "pendulum": 100,
    "quadruped-walk": 8,
    "reacher": 15,
    "stacker-stack_2": 4,
    "swimmer-swimmer6": 15,
    "walker-walk": 10,
}
SETUP_SECONDS = {
    "humanoid-walk": 90,
    "humanoid_CMU-walk": 180,
    "manipulator-bring_ball": 180,
    "quadruped-walk": 90,
    "stacker-stack_2": 180,
}

# The numbers of environments for jaxrl, and for EnvPool, whose fastest counts. Each of EnvPool's
# holds a copy of the model. The slow domains have few, so that a round of whole episodes is short.
USUAL_SIZES = 1024, (64, 256)
SIZES = {
    "dog": (16, (16,)),
    "fish": (1024, (64,)),
    "humanoid": (256, (64,)),
    "humanoid_CMU": (64, (16,)),
    "manipulator": (256, (64,)),
    "quadruped": (256, (32,)),
    "quadruped-escape": (32, (32,)),
    "stacker": (256, (32,)),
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


def sizes(name: str) -> tuple[int, tuple[int, ...]]:
    return SIZES.get(name, SIZES.get(name.split("-")[0], USUAL_SIZES))


def measure(name: str, rounds: int, *, others: bool) -> tuple[dict[str, float], float]:
    """Prints one task's rows. Returns each simulator's best rate, and jaxrl's set-up time."""
    task, (size, pool_sizes) = name.split("-"), sizes(name)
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
    rates = {label.split(",")[0]: x.rate for label, x in timings.items()} | {"EnvPool": peer}
    return rates, timings[f"jaxrl, {size}"].setup_seconds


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
    rates, met = {}, []
    for name in options.tasks:
        rates[name], seconds = measure(name, options.rounds, others=not options.quick)
        met.append(meets(f"{name}'s set-up", seconds, most=SETUP_SECONDS.get(name, math.inf)))
    if options.chart:
        chart.draw(rates, cores, options.chart)
    ratios = {name: x["jaxrl"] / x["EnvPool"] for name, x in rates.items()}
    met += [meets(name, ratio, least=target(name)) for name, ratio in ratios.items()]
    if ratios.keys() >= set(usual):
        mean = statistics.geometric_mean(ratios[name] for name in usual)
        print(f"\nGeometric mean over the {len(usual)} benchmarking tasks: {mean:.3g}")
        met.append(meets("the geometric mean", mean, least=GEOMETRIC_MEAN))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
