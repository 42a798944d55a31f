"""The estimators' speed beside RLlib, NumPy and d3rlpy, and at scale. A miss exits with 1."""

from __future__ import annotations

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import ope_contenders
from benchmarks.ope_contenders import Jaxrl, Numpy, Rllib
from benchmarks.timing import compare, meets, run_parts

ROWS = 1_000_000
METHODS = ("IS", "WIS", "DR")
MODELS = {"linear": (), "64 x 64": (64, 64)}
FQE_NETWORKS = ((64, 64), (256, 256))
FQE_BATCH = 256
COMPARISONS = (6, 200_000, None, 60), (2, 2000, None, 30), (2, 2000, ["is", "wis"], 10)
"""Policies, rows, estimators, and the most seconds."""


def estimates(rounds: int) -> bool:
    ours_header = "jaxrl | with an interval | shuffled"
    print(f"| models | estimator | {ours_header} | NumPy | RLlib | to NumPy | to RLlib |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    met = []
    for models, hidden in MODELS.items():
        for method in METHODS:
            kinds = {
                "jaxrl": Jaxrl,
                "interval": functools.partial(Jaxrl, interval=True),
                "shuffled": functools.partial(Jaxrl, shuffled=True),
                "NumPy": Numpy,
                "RLlib": Rllib,
            }
            timings = compare(
                {name: functools.partial(x, method, ROWS, hidden) for name, x in kinds.items()},
                rounds,
            )
            ours = timings["jaxrl"]
            ratios = {peer: ours.rate / timings[peer].rate for peer in ("NumPy", "RLlib")}
            times = " | ".join(f"{1000 * ROWS / x.rate:,.0f} ms" for x in timings.values())
            cells = " | ".join(f"{x:.3g}" for x in ratios.values())
            print(f"| {models} | {method} | {times} | {cells} |", flush=True)
            label, slowdown = f"{method} with {models} models", ours.rate / timings["shuffled"].rate
            met.append(meets(f"{label}: the cost of shuffled rows", slowdown, most=2))
            for peer, least in (("NumPy", 2 if method == "IS" else 1.5), ("RLlib", 50)):
                met.append(meets(f"{label}, to {peer},", ratios[peer], least=least))
                # RLlib's WIS is another estimator, when episodes differ in length.
                if (method, peer) != ("WIS", "RLlib"):
                    gap = abs(timings[peer].value / ours.value - 1)
                    met.append(meets(f"{label}: its difference from {peer}", gap, most=1e-4))
    return all(met)


def comparing(rounds: int) -> bool:
    """Each round is a fresh process that compiles everything, as a user's first call does."""
    print("\n| policies | rows | estimators | seconds | of CPU |\n|--:|--:|---|--:|--:|")
    met, spawn = [], multiprocessing.get_context("spawn")
    for policies, rows, estimators, most in COMPARISONS:
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            run = functools.partial(pool.submit, ope_contenders.compare, policies, rows, estimators)
            seconds, cpu = np.median([run().result() for _ in range(rounds)], axis=0)
        named = ", ".join(estimators or ["all six"])
        print(f"| {policies} | {rows:,} | {named} | {seconds:.0f} | {cpu:.0f} |", flush=True)
        met.append(meets(f"The time to compare on {rows:,} rows", seconds, most=most))
    return all(met)


def fitting(rounds: int) -> bool:
    print("\n| network | jaxrl, updates a second | d3rlpy | ratio |\n|---|--:|--:|--:|")
    met = []
    for hidden in FQE_NETWORKS:
        kinds = {"jaxrl": ope_contenders.jaxrl_fqe, "d3rlpy": ope_contenders.d3rlpy_fqe}
        runs = {name: functools.partial(x, ROWS, hidden, FQE_BATCH) for name, x in kinds.items()}
        ours, theirs = (timing.rate for timing in compare(runs, rounds).values())
        network = " x ".join(map(str, hidden))
        print(f"| {network} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.3g} |", flush=True)
        met.append(meets(f"FQE with {network}, to d3rlpy,", ours / theirs, least=2))
    return all(met)


def scaling(rounds: int) -> bool:
    print("\n| estimator | rows | time | growth | XLA's buffers | growth | process | growth |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    met = []
    for method in METHODS:
        runs = {
            str(rows): functools.partial(Jaxrl, method, rows, (), interval=True)
            for rows in (ROWS, 10 * ROWS)
        }
        small, large = (
            {
                "ms": 1000 * int(rows) / timing.rate,
                "MB of buffers": timing.buffer_megabytes,
                "MB at the peak": timing.peak_megabytes,
            }
            for rows, timing in compare(runs, rounds).items()
        )
        growths = {unit: large[unit] / small[unit] for unit in large}
        cells = (f"{large[x]:,.0f} {x.split()[0]} | {growths[x]:.1f}" for x in large)
        print(f"| {method} | {10 * ROWS:,} | {' | '.join(cells)} |", flush=True)
        met += [meets(f"{method}'s growth in {x}", growths[x], most=12) for x in growths]
    return all(met)


if __name__ == "__main__":
    run_parts(__doc__, estimates, comparing, fitting, scaling)
