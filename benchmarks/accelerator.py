"""Parity and throughput of every engine, on whatever device JAX finds.

On an accelerator, `fused` then races stock MJX. Exits with 1 if an engine fails parity or the race
is lost. Without dm_control, pass `--states` a file that `--record` wrote elsewhere.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence

import jax
import numpy as np

import jaxrl
from benchmarks import contenders, parity
from benchmarks.timing import meets
from jaxrl.suite import catalogue

TASKS = ("pendulum-swingup", "cartpole-swingup", "cheetah-run", "walker-walk", "humanoid-walk")
"""The default. Any task can be named."""
ENGINES = ("fused", "native", "mjx", "warp")
RACED = ("cartpole-swingup", "cheetah-run", "walker-walk")
RACE_SIZES = (4096, 16_384, 65_536)
TIMES_STOCK_MJX = 10


def rate(run: contenders.Run) -> float:
    run()
    start = time.perf_counter()
    return run() / (time.perf_counter() - start)


def check(name: str, engine: str, expected: parity.Record, num_envs: int) -> bool:
    """Prints one row, and returns whether the engine passed parity or is known to refuse."""
    task = name.split("-")
    if engine in catalogue.describe(*task)["refusals"]:
        print(f"| {name} | {engine} | | | | refused | |", flush=True)
        return True
    errors = parity.errors(jaxrl.suite.load(*task, engine), expected)
    speed = rate(contenders.JaxrlSteps(*task, num_envs, engine, steps=20))
    passed = parity.passes(engine, errors)
    figures = " | ".join(f"{error:.0e}" for error in np.percentile(errors, [50, 99, 100]))
    verdict = "pass" if passed else "FAIL"
    print(f"| {name} | {engine} | {figures} | {verdict} | {speed:,.0f} |", flush=True)
    return passed


def race(name: str, sizes: Sequence[int]) -> bool:
    """Prints a row for each size, and returns whether `fused` at its best beat MJX at its best."""
    task, rates = name.split("-"), []
    for size in sizes:
        ours = rate(contenders.JaxrlSteps(*task, size, "fused"))
        theirs = rate(contenders.stock_mjx_steps(*task, size))
        print(f"| {name} | {size} | {ours:,.0f} | {theirs:,.0f} |", flush=True)
        rates.append((ours, theirs))
    ours, theirs = np.max(rates, axis=0)
    print(f"| {name} | best of each | {ours / theirs:.3g} | 1 |")
    return meets(f"{name}, to stock MJX", ours / theirs, least=TIMES_STOCK_MJX)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["-".join(task) for task in jaxrl.suite.ALL_TASKS]
    parser.add_argument("--tasks", nargs="+", choices=every, default=TASKS, metavar="TASK")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES[:3])
    parser.add_argument("--envs", type=int, help="default: 4096 on an accelerator, 64 on a CPU")
    parser.add_argument(
        "--race", type=int, nargs="*", metavar="ENVS", help="batch sizes for the race"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--record", metavar="FILE.npz", help="save dm_control's steps, and stop")
    source.add_argument("--states", metavar="FILE.npz", help="use steps that --record saved")
    options = parser.parse_args()

    if options.states:
        steps = dict(np.load(options.states))
    else:
        records = {name: parity.record(*name.split("-")) for name in options.tasks}
        steps = {f"{name}:{key}": x for name, row in records.items() for key, x in row.items()}
    if options.record:
        np.savez_compressed(options.record, **steps)
        return

    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| task | engine | median | 99% | worst | parity | steps a second |")
    print("|---|---|--:|--:|--:|---|--:|")
    on_cpu, passed = jax.default_backend() == "cpu", []
    num_envs = options.envs or (64 if on_cpu else 4096)
    for name in options.tasks:
        expected = {key.split(":")[1]: x for key, x in steps.items() if key.startswith(f"{name}:")}
        if not expected:
            parser.error(f"{options.states} has no steps of {name}")
        passed += [check(name, engine, expected, num_envs) for engine in options.engines]

    if sizes := ([] if on_cpu else RACE_SIZES) if options.race is None else options.race:
        print("\n| task | environments | fused | stock MJX |\n|---|--:|--:|--:|")
        passed += [race(name, sizes) for name in options.tasks if name in RACED]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
