"""What recurrent policies learn. A miss exits with 1.

Each run has a process of its own, so this module imports jaxrl only within functions.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.timing import meets

SEEDS = range(3)
SWINGUP = {"agent": "ppo", "steps": 4e6, "gamma": 0.995, "gae_lambda": 0.99}
PROBE = {"steps": 500_000, "num_steps": 128, "num_minibatches": 8, "learning_rate": 3e-3}
DELAY = 20


def swing_up(seed: int, is_hidden: bool, actor: str | None) -> float:
    import jax

    import jaxrl

    env = jaxrl.suite.load("cartpole", "swingup")

    class Blind(type(env.task)):
        def get_observation(self, physics):
            return {"position": super().get_observation(physics)["position"]}

    if is_hidden:
        env = env.replace(task=Blind(**{k: x for k, x in vars(env.task).items() if k != "_class"}))
    run = jaxrl.train(env, seed=seed, actor=actor, **SWINGUP)
    return float(jaxrl.evaluate(env, run.policy, jax.random.key(1000))["returns"].mean())


def recall(seed: int, actor: str | None) -> tuple[float, float]:
    """The share of right answers, and the largest log of a weight on the policy's own logs."""
    import jax
    import numpy as np

    import jaxrl
    from tests.networks.parts import cue

    env, key = cue(DELAY), jax.random.key(1000)
    policy = jaxrl.train(env, seed=seed, actor=actor, **PROBE).policy
    logs = jaxrl.rollout(env, policy, key, 1000, 100).flatten().shuffle(key)
    with tempfile.TemporaryDirectory() as folder:
        jaxrl.write_batch(path := Path(folder, "logs.parquet"), logs)
        arranged, _ = jaxrl.ope.ImportanceSampling(policy, 1.0).arrange(jaxrl.read_batch(path))
    share = jaxrl.evaluate(env, policy, key, 1000)["returns"].mean()
    return float(share), float(np.abs(arranged.log_weights).max())


def alone(function: Callable[..., object], *arguments: object) -> tuple:
    """Its result, and the seconds of a fresh process with empty caches."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAXRL_CACHE_DIR"], start = cache, time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result(), time.perf_counter() - start


def velocities() -> bool:
    print("| sees | actor | returns | median time |\n|---|---|--:|--:|")
    medians = []
    for is_hidden, actor in (False, None), (True, None), (True, "gru"):
        scores, times = zip(*(alone(swing_up, x, is_hidden, actor) for x in SEEDS), strict=True)
        medians.append(statistics.median(scores))
        seen, listed = "positions" if is_hidden else "all", ", ".join(f"{x:.0f}" for x in scores)
        print(f"| {seen} | {actor or 'mlp'} | {listed} | {statistics.median(times):.0f} s |")
    share = meets("The GRU's share of the full return", medians[2] / medians[0], least=0.9)
    return share & meets("Its time", max(times), most=300)


def probe() -> bool:
    print("| actor | right answers | largest log-weight | median time |\n|---|--:|--:|--:|")
    for actor in (None, "gru"):
        found, times = zip(*(alone(recall, x, actor) for x in SEEDS), strict=True)
        shares, errors = zip(*found, strict=True)
        listed = ", ".join(f"{x:.1%}" for x in shares)
        seconds = statistics.median(times)
        print(f"| {actor or 'mlp'} | {listed} | {max(errors):.1g} | {seconds:.0f} s |")
    solved = meets("The GRU's share of right answers", min(shares), least=0.99)
    return solved & meets("Its largest log-weight", max(errors), most=1e-4)


def main() -> None:
    parts = {x.__name__: x for x in (velocities, probe)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    met = [parts[name]() for name in parser.parse_args().parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
