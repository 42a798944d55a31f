"""What `jaxrl train` learns by default, scored in dm_control itself. A miss exits with 1."""

from __future__ import annotations

import argparse
import csv
import json
import os
import queue
import statistics
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import chart, commands, training_peers
from benchmarks.timing import meets

TASKS = [
    "acrobot-swingup",
    "ball_in_cup-catch",
    "cartpole-balance",
    "cartpole-balance_sparse",
    "cartpole-swingup",
    "cartpole-swingup_sparse",
    "cheetah-run",
    "finger-spin",
    "finger-turn_easy",
    "finger-turn_hard",
    "fish-swim",
    "hopper-hop",
    "hopper-stand",
    "pendulum-swingup",
    "reacher-easy",
    "reacher-hard",
    "walker-run",
    "walker-stand",
    "walker-walk",
]
MEAN, SECONDS = 800, 300  # over those, and for each
LARGE = {"quadruped-walk": (800, 900), "humanoid-stand": (700, 2700)}  # return, seconds
PUBLISHED = "SAC", "DreamerV3", "TD-MPC2"

Table = Mapping[str, Mapping[str, float]]


class Result(NamedTuple):
    steps: int
    seconds: float
    action_repeat: int
    mean: float
    standard_error: float


def measure(task: str, options: argparse.Namespace, cores: queue.Queue[int | None]) -> Result:
    """A result that `options.out` already holds is not measured again."""
    if not (path := options.out / f"{task}-{options.seed}.json").exists():
        core = cores.get()
        try:
            run = commands.train(task, options.seed, options.out, core=core)
            score = training_peers.score_apart(run.policy, task, options.episodes, core)
        finally:
            cores.put(core)
        path.write_text(json.dumps([run.steps, run.seconds, run.action_repeat, *score]))
    return Result(*json.loads(path.read_text()))


def read_published(path: Path | None) -> Table:
    """By task and learner, the mean return from states after a million steps."""
    table: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(path.read_text("utf-8").splitlines()) if path else ():
        if (row["observation"], row["env_steps"]) == ("state", "1000000"):
            table.setdefault(row["task"], {})[row["algorithm"]] = float(row["mean_return"])
    return table


def report(results: Mapping[str, Result], published: Table) -> bool:
    def show(task: str, cells: Sequence[Any], theirs: Mapping[str, float]) -> None:
        others = (f"{theirs[x]:.0f}" if x in theirs else "" for x in PUBLISHED)
        print("|", " | ".join(map(str, [task, *cells, *others])), "|")

    print("| task | repeat | million steps | seconds | jaxrl |", " | ".join(PUBLISHED), "|")
    print("|---|" + "--:|" * 7)
    met = []
    for task, x in results.items():
        cells = x.action_repeat, f"{x.steps / 1e6:.0f}", f"{x.seconds:.0f}"
        show(task, [*cells, f"{x.mean:.0f} ± {x.standard_error:.0f}"], published.get(task, {}))
        least, most = LARGE.get(task, (0, SECONDS))
        met += [meets(f"{task}'s return", x.mean, least=least)]
        met += [meets(f"{task}'s time", x.seconds, most=most)]
    if results.keys() >= set(TASKS):
        mean, seconds = (
            statistics.mean(getattr(results[task], x) for task in TASKS)
            for x in ("mean", "seconds")
        )
        theirs = {
            x: statistics.mean(published[task][x] for task in TASKS) for x in PUBLISHED if published
        }
        show(f"mean of the first {len(TASKS)}", ["", "", f"{seconds:.0f}", f"{mean:.0f}"], theirs)
        met.append(meets("The mean return", mean, least=MEAN))
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=[*TASKS, *LARGE])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--out", type=Path, default=Path("runs/returns"))
    parser.add_argument("--core-each", action="store_true", help="train on one core each, at once")
    parser.add_argument("--published", type=Path, help="a CSV table of other learners' returns")
    parser.add_argument("--chart", help="an SVG file to draw")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    published, cores = read_published(options.published), queue.Queue[int | None]()
    for core in os.sched_getaffinity(0) if options.core_each else [None]:
        cores.put(core)
    with ThreadPoolExecutor(cores.qsize()) as pool:
        longest_first = reversed(options.tasks)
        jobs = {task: pool.submit(measure, task, options, cores) for task in longest_first}
    results = {task: jobs[task].result() for task in options.tasks}
    if options.chart:
        returns = {k: {**published.get(k, {}), "jaxrl": x.mean} for k, x in results.items()}
        chart.draw_returns(returns, options.chart)
    sys.exit(not report(results, published))


if __name__ == "__main__":
    main()
