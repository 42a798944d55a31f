"""Parity, throughput, a PPO run and the estimators, on whatever device JAX finds.

Exits with 1 if a part fails. Without dm_control, pass `--states` a file that `--record` wrote
elsewhere.
"""

from __future__ import annotations

import argparse
import importlib.util
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np

import jaxrl
from benchmarks import contenders, ope_problems, parity
from benchmarks.timing import meets
from jaxrl import ope
from jaxrl.suite import catalogue

PARTS = ("parity", "race", "ppo", "estimators")
TASKS = ("cartpole-swingup", "walker-walk", "humanoid-walk")
"""The default. Any task can be named."""
ENGINES = ("fused", "native", "mjx", "warp")
TIMES_STOCK_MJX, LEAST_RETURN = 10, 800
ESTIMATORS = {
    "IS": (ope.ImportanceSampling, 1e-4),
    "WIS": (ope.WeightedImportanceSampling, 1e-4),
    "DR": (ope.DoublyRobust, 0.05),
    "WDR": (ope.WeightedDoublyRobust, 0.05),
    "direct method": (ope.DirectMethod, 0.05),
    "model-based": (ope.ModelBased, 0.05),
}
"""With the share by which an estimate may differ from the CPU's. Fitting magnifies rounding."""


def rate(run: contenders.Run) -> float:
    run()
    start = time.perf_counter()
    return run() / (time.perf_counter() - start)


def check(name: str, engine: str, expected: parity.Record) -> bool:
    """Prints one row, and returns whether the engine passed parity or is known to refuse."""
    task = name.split("-")
    if engine in catalogue.describe(*task)["refusals"]:
        print(f"| {name} | {engine} | | | | refused |")
        return True
    errors = parity.errors(jaxrl.suite.load(*task, engine), expected)
    passed = parity.passes(engine, errors)
    figures = " | ".join(f"{error:.0e}" for error in np.percentile(errors, [50, 99, 100]))
    print(f"| {name} | {engine} | {figures} | {'pass' if passed else 'FAIL'} |")
    return passed


def race(name: str, sizes: Sequence[int], with_warp: bool) -> bool:
    """Prints a row for each size, and returns whether `fused` at its best beat MJX at its best."""
    task, rates = name.split("-"), []
    for size in sizes:
        steps = partial(contenders.JaxrlSteps, *task, size, steps=20)
        ours, theirs = rate(steps("fused")), rate(contenders.stock_mjx_steps(*task, size))
        warp = f"{rate(steps('warp')):,.0f}" if with_warp else ""
        print(f"| {name} | {size} | {ours:,.0f} | {theirs:,.0f} | {warp} |")
        rates.append((ours, theirs))
    ours, theirs = np.max(rates, axis=0)
    return meets(f"{name}, to stock MJX", ours / theirs, least=TIMES_STOCK_MJX)


def learn() -> bool:
    """Trains PPO on cartpole-swingup, on `fused`."""
    start = time.perf_counter()
    run = jaxrl.train("cartpole-swingup", agent=jaxrl.agents.PPO(), steps=2e6, engine="fused")
    mean = run.history[-1]["eval_return"]
    print(f"| {run.steps:,} | {time.perf_counter() - start:.0f} | {mean:.0f} |")
    return meets("PPO's return", mean, least=LEAST_RETURN)


def estimate(name: str) -> bool:
    """Values a policy whose truth is known, and returns whether the CPU finds the same."""
    problem, (kind, tolerance) = ope_problems.problems(0)["linear, 10 steps"], ESTIMATORS[name]
    logs, (policy, truth) = problem.simulate(np.random.default_rng(0)), problem.targets["near"]

    def on(device: jax.Device) -> tuple[float, float]:
        with jax.default_device(device):
            batch, start = jaxrl.SampleBatch(logs), time.perf_counter()
            estimator, _ = kind(policy, ope_problems.GAMMA).train(batch, jax.random.key(0))
            return float(estimator.estimate(batch)["v_target"]), time.perf_counter() - start

    (found, seconds), (expected, _) = on(jax.devices()[0]), on(jax.devices("cpu")[0])
    print(f"| {name} | {found:.4f} | {expected:.4f} | {truth:.4f} | {seconds:.1f} |")
    return meets(f"{name}, off the CPU's", abs(found / expected - 1), most=tolerance)


def table(columns: str, rows: Sequence[Callable[[], bool]]) -> bool:
    """Whether every row passed. One that raises does not cost the card the others."""
    print(f"\n| {columns} |\n" + "|---" * len(columns.split("|")) + "|")
    passed, start = [], time.perf_counter()
    for row in rows:
        try:
            passed.append(row())
        except Exception:
            traceback.print_exc()
            passed.append(False)
        sys.stdout.flush()
    print(f"\nThat took {time.perf_counter() - start:.0f} s.")
    return all(passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["-".join(task) for task in jaxrl.suite.ALL_TASKS]
    parser.add_argument("--tasks", nargs="+", choices=every, default=TASKS, metavar="TASK")
    installed = [x for x in ENGINES if x != "warp" or importlib.util.find_spec("warp")]
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=installed)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--envs", type=int, nargs="+", help="to race; 16384, or 8 on a CPU")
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

    checks = []
    for name in options.tasks:
        expected = {key.split(":")[1]: x for key, x in steps.items() if key.startswith(f"{name}:")}
        if not expected:
            parser.error(f"{options.states} has no steps of {name}")
        checks += [partial(check, name, engine, expected) for engine in options.engines]
    sizes = options.envs or [8 if jax.default_backend() == "cpu" else 16_384]
    races = [partial(race, name, sizes, "warp" in options.engines) for name in options.tasks]
    estimates = [partial(estimate, name) for name in ESTIMATORS]
    parts = {
        "parity": ("task | engine | median | 99% | worst | parity", checks),
        "race": ("task | environments | fused, steps a second | stock MJX | warp", races),
        "ppo": ("steps of PPO | seconds | return", [learn]),
        "estimators": ("estimator | here | on the CPU | truth | seconds", estimates),
    }
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    passed = [table(*parts[name]) for name in options.parts]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
