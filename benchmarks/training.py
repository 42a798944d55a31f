"""How soon `jaxrl train`'s presets learn, beside Stable-Baselines3. A miss exits with 1."""

from __future__ import annotations

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import training_peers
from benchmarks.timing import meets

TARGETS = {  # return, seconds, seeds
    "cartpole-swingup": (840, 60, 3),
    "pendulum-swingup": (750, 180, 3),
    "reacher-easy": (900, 180, 3),
    "ball_in_cup-catch": (950, 300, 3),
    "walker-walk": (900, 900, 1),
    "cheetah-run": (600, 900, 1),
}
GOOD, SPEEDUP = 800, 10  # on cartpole-swingup
PATIENCE = 15  # times our time, after which the peer is stopped


class Run(NamedTuple):
    agent: str  # with its action repeat
    steps: int
    seconds: float
    seconds_to_good: float
    score: float
    policy: Path


def train(task: str, seed: int, folder: Path, *flags: str, repeat: int = 1) -> Run:
    """Times the whole process, with an empty kernel cache.

    The score is of 100 new episodes at `repeat`, whatever the repeat in training.
    """
    out = Path(tempfile.mkdtemp(dir=folder))
    jaxrl, environment = (
        [sys.executable, "-m", "jaxrl"],
        os.environ | {"JAXRL_CACHE_DIR": f"{out}/k"},
    )
    command = [*jaxrl, "train", task, f"--seed={seed}", f"--out={out}", "--json", *flags]
    start, to_good, pipe = time.perf_counter(), math.inf, subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True) as process:
        for line in process.stderr:
            print(task, seed, line, end="", file=sys.stderr)
            if " return " in line and float(line.split()[-1]) >= GOOD:
                to_good = min(to_good, time.perf_counter() - start)
        summary = json.loads(process.stdout.read())
    seconds = time.perf_counter() - start
    command = [*jaxrl, "evaluate", summary["policy"], "--seed=1000", "--deterministic", "--json"]
    command.append(f"--action-repeat={repeat}")
    (row,) = json.loads(subprocess.check_output(command, env=environment))["policies"]
    agent = "{agent}, repeat {action_repeat}".format(**summary)
    return Run(agent, summary["steps"], seconds, to_good, row["return"], out / "policy")


def report(task: str, runs: list[Run]) -> bool:
    least, most, _ = TARGETS[task]
    score = statistics.median(run.score for run in runs)
    seconds = statistics.median(run.seconds for run in runs)
    scores = ", ".join(f"{run.score:.0f}" for run in runs)
    print(
        f"| {task} | {runs[0].agent} | {runs[0].steps:,} | {scores} | {score:.0f} "
        f"| {seconds:.0f} s | {least} in {most} s |",
        flush=True,
    )
    return meets(f"{task}'s return", score, least=least) & meets("Its time", seconds, most=most)


def race(runs: list[Run]) -> bool:
    ours = statistics.median(run.seconds_to_good for run in runs)
    if not meets(f"The time to {GOOD}", ours, most=TARGETS["cartpole-swingup"][1]):
        return False
    theirs, steps, best = training_peers.stable_baselines3(GOOD, PATIENCE * ours)
    print(
        f"To {GOOD} on cartpole-swingup: {ours:.0f} s. Stable-Baselines3 had {best:.0f} after "
        f"{theirs:.0f} s and {steps:,} steps: "
        f"{'over ' * int(best < GOOD)}{theirs / ours:.1f} times as long.",
        flush=True,
    )
    return meets("Stable-Baselines3's time to ours", theirs / ours, least=SPEEDUP)


def efficiency(folder: Path) -> bool:
    run = train(
        "cartpole-swingup", 0, folder, "--agent=sac", "--steps=1e5", "--action-repeat=2", repeat=2
    )
    print(
        f"SAC on cartpole-swingup: {run.score:.0f} after {run.steps:,} steps, {run.seconds:.0f} s."
    )
    return meets("SAC's return", run.score, least=GOOD)


def transfer(run: Run) -> bool:
    score = training_peers.score_in_dm_control(run.policy, "walker", "walk")
    print(f"The walker's return: {run.score:.1f} here, {score:.1f} in dm_control.", flush=True)
    return meets("The gap to dm_control", abs(score / run.score - 1), most=0.03)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*TARGETS, "sac"], default=[*TARGETS, "sac"])
    parts, met = parser.parse_args().parts, []
    print("| task | agent | steps | returns | median | time | target |\n|---|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as folder:
        runs = {}
        for task in (part for part in parts if part in TARGETS):
            runs[task] = [train(task, seed, Path(folder)) for seed in range(TARGETS[task][2])]
            met.append(report(task, runs[task]))
        if "walker-walk" in runs:
            met.append(transfer(*runs["walker-walk"]))
        if "cartpole-swingup" in runs:
            met.append(race(runs["cartpole-swingup"]))
        if "sac" in parts:
            met.append(efficiency(Path(folder)))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
