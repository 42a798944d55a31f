"""Puts a saved policy in its task, and runs episodes of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from jaxrl import messages, suite, wrappers
from jaxrl.batch import SampleBatch
from jaxrl.collect import rollout
from jaxrl.control import Environment
from jaxrl.io import checkpoint
from jaxrl.policies import MLPPolicy
from jaxrl.predictor import fit

_AT_ONCE = 256  # episodes


def open_policy(
    path: Path, task: str | None, action_repeat: int | None
) -> tuple[MLPPolicy, Environment, str]:
    """The policy, its environment, and the name of that: `task`, or else the saved one."""
    policy = checkpoint.load_policy(path)
    if not (task := task or checkpoint.saved_task(path)):
        raise ValueError(f"The policy at {path} names no task. Give --task one from `jaxrl list`.")
    env = load(task, action_repeat or checkpoint.saved_action_repeat(path))
    fit.check(policy, env, task)
    return policy, env, task


def episodes(
    env: Environment, policy: MLPPolicy, key: jax.Array, count: int, steps: int, mode: bool
) -> Iterator[SampleBatch]:
    """Tables on the host, which together hold `count` episodes of at most `steps` steps."""
    size = -(-count // -(-count // _AT_ONCE))
    for done in range(0, count, size):
        part_key = jax.random.fold_in(key, done)
        batch = rollout(env, policy, part_key, size, min(steps, env._step_limit), mode)
        ids = np.asarray(batch["eps_id"])
        is_wanted = (ids == ids[:, :1]) & (done + np.arange(size) < count)[:, None]
        yield jax.device_get(batch).flatten()[is_wanted.ravel()]


def returns(batch: SampleBatch, gamma: float) -> np.ndarray:
    """Of each episode, whose rows lie together."""
    t, rewards = np.asarray(batch["t"]), np.asarray(batch["rewards"], float)
    return np.add.reduceat(rewards * gamma**t, np.flatnonzero(t == 0))


def mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / math.sqrt(len(values)))


def load(task: str, action_repeat: int, engine: str = "auto") -> Environment:
    tasks = {"-".join(names): names for names in suite.ALL_TASKS}
    if task not in tasks:
        raise ValueError(messages.unknown("task", task, tasks))
    env = suite.load(*tasks[task], engine=engine)
    return wrappers.repeat_action(env, action_repeat) if action_repeat > 1 else env
