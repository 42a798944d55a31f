"""How jaxrl scales with cores and environments, and how soon it starts. A miss exits with 1."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

from benchmarks.contenders import JaxrlSteps, Run
from benchmarks.timing import compare, meets

BATCHES = {
    "pendulum-swingup": 100_000,
    "cartpole-swingup": 16_384,
    "cheetah-run": 4096,
    "walker-walk": 1024,
    "humanoid-walk": 256,
}
SIZES = (1024, 10_000, 100_000)
FIRST_BATCH = """
import jax, jaxrl
env = jaxrl.suite.load("walker", "walk")
state, _ = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 1024))
jax.block_until_ready(jax.jit(jax.vmap(env.step))(state, jax.numpy.zeros((1024, 6))))
print(flush=True)
"""


def on_cores(count: int, contender: Callable[[], Run]) -> Run:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    return contender()


def cores(rounds: int) -> list[bool]:
    print("| task | environments | one core | two cores | ratio |\n|---|--:|--:|--:|--:|")
    met = []
    for name, size in BATCHES.items():
        # Drawing actions in the loop is XLA's work, which is mostly serial.
        steps = 50 if name == "humanoid-walk" else 1000
        contender = partial(JaxrlSteps, *name.split("-"), size, steps=steps, actions="drawn")
        timings = compare({str(n): partial(on_cores, n, contender) for n in (1, 2)}, rounds)
        one, two = (timing.rate for timing in timings.values())
        print(f"| {name} | {size:,} | {one:,.0f} | {two:,.0f} | {two / one:.2f} |", flush=True)
        met.append(meets(f"{name} on two cores", two / one, least=1.7))
    return met


def sizes(rounds: int) -> list[bool]:
    print("| task | environments | ns a step | XLA's bytes an environment | peak memory |")
    print("|---|--:|--:|--:|--:|")
    met = []
    for name in ("cartpole-swingup", "cheetah-run", "walker-walk"):
        steps = 20 if name == "walker-walk" else 200
        entries = {str(n): partial(JaxrlSteps, *name.split("-"), n, steps=steps) for n in SIZES}
        costs = []
        for size, timing in zip(SIZES, compare(entries, rounds).values(), strict=True):
            costs.append((1e9 / timing.rate, 1e6 * timing.buffer_megabytes / size))
            figures = " | ".join(f"{cost:,.0f}" for cost in costs[-1])
            print(
                f"| {name} | {size:,} | {figures} | {timing.peak_megabytes:,.0f} MB |", flush=True
            )
        for label, small, large in zip(("time", "memory"), costs[0], costs[-1], strict=True):
            met.append(meets(f"{name}'s growth in {label} an environment", large / small, most=1.5))
    return met


def start(rounds: int) -> list[bool]:
    def seconds(cache: str) -> float:
        began, command = time.perf_counter(), [sys.executable, "-c", FIRST_BATCH]
        variables = os.environ | {"JAXRL_CACHE_DIR": cache}
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
            if not process.stdout.readline():
                raise RuntimeError("The first batch never arrived.")
            return time.perf_counter() - began

    pairs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append((seconds(cache), seconds(cache)))
    cold, warm = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"Walker's first batch of steps: {cold:.1f} s with a cold cache, {warm:.1f} s with a warm"
    )
    return [meets("a cold start", cold, most=25), meets("a warm start", warm, most=5)]


def main() -> None:
    parts = {part.__name__: part for part in (cores, sizes, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    met = []
    for name in options.parts:
        met += parts[name](options.rounds)
        print()
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
