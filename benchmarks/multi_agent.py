"""The rates and returns of split tasks, beside those of whole ones. A miss exits with 1."""

from __future__ import annotations

import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import commands
from benchmarks.contenders import JaxrlSteps
from benchmarks.timing import compare, meets, run_parts

SHARE = 0.8  # of the single agent's rate, and of its return
SETTINGS = "--steps=5e6", "--entropy-cost=0.001"
SPLITS = {  # the number of environments, and the presets
    "cheetah-run": (1024, ["2x3", "6x1"]),
    "walker-walk": (1024, ["2x3"]),
    "hopper-hop": (1024, ["4x1"]),
    "quadruped-walk": (256, ["4x3"]),
}
SEEDS = 3


def rates(rounds: int) -> bool:
    """Actions are drawn before the clock starts, so that only the environment is timed."""
    met = []
    print("| task | split | steps a second | to the whole task |\n|---|---|--:|--:|")
    for task, (num_envs, presets) in SPLITS.items():
        steps = partial(JaxrlSteps, *task.split("-"), num_envs, actions="drawn")
        timings = compare({"none": steps} | {x: partial(steps, split=x) for x in presets}, rounds)
        for name, timing in timings.items():
            pairs = zip(timing.rates, timings["none"].rates, strict=True)
            share = statistics.median(split / whole for split, whole in pairs)
            print(f"| {task} | {name} | {timing.rate:,.0f} | {share:.2f} |", flush=True)
            met.append(meets(f"The rate of {task} {name}", share, least=SHARE))
    return all(met)


def returns(rounds: int) -> bool:
    scores = {}
    print("| agent | steps | returns | median |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, flags in {
            "PPO": ["--agent=ppo"],
            "MAPPO": ["--split=2x3", "--agent=mappo"],
        }.items():
            runs = [
                commands.train("cheetah-run", seed, Path(folder), *SETTINGS, *flags)
                for seed in range(SEEDS)
            ]
            found = list(map(commands.evaluate, runs))
            scores[name], each = statistics.median(found), ", ".join(f"{x:.0f}" for x in found)
            print(f"| {name} | {runs[0].steps:,} | {each} | {scores[name]:.0f} |", flush=True)
    return meets("MAPPO's return to PPO's", scores["MAPPO"] / scores["PPO"], least=SHARE)


if __name__ == "__main__":
    os.environ["JAX_PLATFORMS"] = "cpu"
    run_parts(__doc__, rates, returns, rounds=11)
