"""Candidates with simulated true values, and logs of training runs that are no kin of theirs.

A task has five runs, three of PPO and two of SAC, and each leaves eight snapshots. A case takes its
logs from two runs, and its 24 candidates from the other three. Runs are kept on disk.
"""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxrl

GAMMA, STEPS = 0.995, 1000
SNAPSHOTS, TRUTH_EPISODES = 8, 512
LOGGERS, LOGGED_EPISODES = (1, 4, 7), 40  # which snapshots of a run make logs, and how many each
RUNS = "ppo-0", "ppo-1", "ppo-2", "sac-0", "sac-1"
LOGGING_RUNS = ("ppo-0", "sac-0"), ("ppo-1", "sac-1"), ("ppo-2", "sac-0")
_SAC_ITERATIONS = 40  # between snapshots

REPORTED = {
    "cartpole-swingup": 4,
    "reacher-easy": 8,
    "finger-spin": 6,
    "cheetah-run": 8,
    "walker-walk": 10,
}
"""PPO's iterations between snapshots."""
TUNING = {"walker-run": 10, "ball_in_cup-catch": 6, "cartpole-two_poles": 6, "reacher-hard": 8}
"""The tasks on which the estimators' defaults were chosen, with the seed 100."""


class Case(NamedTuple):
    logs: jaxrl.SampleBatch
    candidates: dict[str, jaxrl.Policy]
    truths: dict[str, float]


def case(task: str, seed: int, number: int, folder: Path) -> Case:
    """One of a task's `len(LOGGING_RUNS)` cases. Runs that `folder` lacks are trained."""
    env = jaxrl.suite.load(*task.split("-"))
    runs = {name: _run(env, task, name, seed, folder / f"{task}-{seed}" / name) for name in RUNS}
    loggers = [runs[name][i][0] for name in LOGGING_RUNS[number] for i in LOGGERS]
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), number), len(loggers))
    parts = zip(loggers, keys, strict=True)
    logs = jaxrl.concat_samples([jaxrl.rollout(env, *x, LOGGED_EPISODES, STEPS) for x in parts])
    others = {
        f"{name}/{i}": snapshot
        for name in RUNS
        for i, snapshot in enumerate(runs[name])
        if name not in LOGGING_RUNS[number]
    }
    return Case(logs, {k: x[0] for k, x in others.items()}, {k: x[1] for k, x in others.items()})


def _run(
    env: jaxrl.Environment, task: str, name: str, seed: int, folder: Path
) -> list[tuple[jaxrl.Policy, float]]:
    """Each snapshot, with its true value."""
    if not (record := folder / "truths.json").exists():
        if name.startswith("ppo"):
            agent = jaxrl.agents.PPO(gamma=0.99, gae_lambda=0.95)
            iterations = (REPORTED | TUNING)[task]
        else:
            agent = jaxrl.agents.SAC(num_envs=16, num_updates=50, hidden_sizes=(64, 64))
            iterations = _SAC_ITERATIONS
        state, truths = agent.init(env, jax.random.key(10 * seed + RUNS.index(name))), []
        for snapshot in range(SNAPSHOTS):
            for _ in range(iterations):
                state, _ = agent.step(env, state)
            jaxrl.save_policy(folder / str(snapshot), state.policy, overwrite=True)
            truths.append(_simulate(env, state.policy, seed))
        record.write_text(json.dumps(truths))
    truths = json.loads(record.read_text())
    return [(jaxrl.load_policy(folder / str(i)), x) for i, x in enumerate(truths)]


def _simulate(env: jaxrl.Environment, policy: jaxrl.Policy, seed: int) -> float:
    """All policies of a seed share their starts."""
    key = jax.random.key(seed + 1000)
    scores = jaxrl.evaluate(env, policy, key, TRUTH_EPISODES, deterministic=False, gamma=GAMMA)
    return float(np.mean(scores["values"]))
