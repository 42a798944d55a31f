"""How fast the learners run, and how soon `jaxrl train` has a good policy. A miss exits with 1."""

from __future__ import annotations

import functools
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import commands, training_peers
from benchmarks.contenders import Run
from benchmarks.timing import compare, meets, run_parts

RELEASE, TIMES_RELEASE = "781546e", 2
GOOD = 800  # on cartpole-swingup
TIMES_PEER = {"empty": 10, "warm": 20}  # by the state of the caches
PATIENCE = 1000  # seconds, after which the peer is stopped
RACE = "--steps=1e6", "--eval-every=5e4"


def learner(name: str, source: str) -> Run:
    sys.path.insert(0, source)
    import jax

    import jaxrl

    assert Path(jaxrl.__file__).is_relative_to(source)
    env = jaxrl.suite.load("cartpole", "swingup")
    agent = jaxrl.agents.PPO() if name == "PPO" else jaxrl.agents.SAC(warmup_steps=0)
    state = agent.init(env, jax.random.key(0))

    def run() -> int:
        jax.block_until_ready(agent.train(env, state, 4))
        return 4

    run()
    return run


def iterations(rounds: int) -> bool:
    print(f"| learner | iterations a second | at {RELEASE} | ratio |\n|---|--:|--:|--:|")
    met, root = [], Path(__file__).resolve().parent.parent
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "jaxrl"], cwd=root)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        for name in ("PPO", "SAC"):
            runs = {x: functools.partial(learner, name, x) for x in (str(root), folder)}
            now, then = (x.rate for x in compare(runs, 3 * rounds).values())
            print(f"| {name} | {now:.1f} | {then:.1f} | {now / then:.2f} |", flush=True)
            met.append(meets(f"{name}'s rate to the release's", now / then, least=TIMES_RELEASE))
    return all(met)


def race(rounds: int) -> bool:
    """Each round has another seed."""
    times: dict[str, list[float]] = {caches: [] for caches in TIMES_PEER}
    for seed in range(1, rounds + 1):
        with tempfile.TemporaryDirectory() as name:
            for own in times.values():
                run = commands.train("cartpole-swingup", seed, Path(name), *RACE, cache=Path(name))
                own.append(next((t for t, score in run.evaluations if score >= GOOD), math.inf))
    theirs, steps, best = training_peers.stable_baselines3(GOOD, PATIENCE)
    print(f"Stable-Baselines3 had {best:.0f} after {theirs:.0f} s and {steps:,} steps.")
    print(f"| caches | seconds to {GOOD} | the peer's time to ours |\n|---|--:|--:|")
    met = []
    for caches, own in times.items():
        ratio = theirs / statistics.median(own)
        print(f"| {caches} | {', '.join(f'{x:.1f}' for x in own)} | {ratio:.1f} |")
        met.append(meets(f"The ratio with {caches} caches", ratio, least=TIMES_PEER[caches]))
    return all(met)


if __name__ == "__main__":
    run_parts(__doc__, iterations, race, rounds=3)
