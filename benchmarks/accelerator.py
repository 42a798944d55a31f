"""Parity and throughput of every engine, on whatever device JAX finds.

Exits with 1 if an engine fails parity. Where dm_control cannot be imported, pass `--states` a
file that `--record` wrote elsewhere.
"""

from __future__ import annotations

import argparse
import sys
import time

import jax
import numpy as np

import jaxrl
from benchmarks import contenders, parity

TASKS = ("pendulum-swingup", "cartpole-swingup", "cheetah-run", "walker-walk", "humanoid-walk")
ENGINES = ("fused", "native", "mjx")
_TIMED_STEPS = 20


def check(name: str, engine: str, expected: parity.Record, num_envs: int | None) -> bool:
    """Prints one row, and returns whether the engine passed parity."""
    device = jax.devices("cpu")[0] if engine == "fused" else jax.devices()[0]
    num_envs = num_envs or (64 if device.platform == "cpu" else 4096)
    domain, task = name.split("-")
    with jax.default_device(device):
        errors = parity.errors(jaxrl.suite.load(domain, task, engine), expected)
        run = contenders.jaxrl_steps(domain, task, num_envs, engine, _TIMED_STEPS)
        run()
        start = time.perf_counter()
        rate = sum(run() for _ in range(3)) / (time.perf_counter() - start)
    passed = parity.passes(engine, errors)
    figures = " | ".join(f"{error:.0e}" for error in np.percentile(errors, [50, 99, 100]))
    print(
        f"| {name} | {engine} | {device.device_kind} | {figures} | {'pass' if passed else 'FAIL'} "
        f"| {num_envs} | {rate:,.0f} |",
        flush=True,
    )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--envs", type=int, help="default: 4096 on an accelerator, 64 on a CPU")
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
    print(
        "| task | engine | device | median | 99% | worst | parity | environments | steps a second |"
    )
    print("|---|---|---|--:|--:|--:|---|--:|--:|")
    passed = []
    for name in options.tasks:
        expected = {key.split(":")[1]: x for key, x in steps.items() if key.startswith(f"{name}:")}
        if not expected:
            parser.error(f"{options.states} has no steps of {name}")
        passed += [check(name, engine, expected, options.envs) for engine in options.engines]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
