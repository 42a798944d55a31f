"""Puts a saved policy in its task, and runs episodes of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl import messages, multi_agent, suite, wrappers
from jaxrl.batch import MultiAgentBatch, SampleBatch
from jaxrl.collect import rollout
from jaxrl.control import Environment
from jaxrl.io import checkpoint
from jaxrl.multi_agent import JointPolicy, rollouts
from jaxrl.multi_agent.splitting import Split
from jaxrl.predictor import fit

_AT_ONCE = 256  # episodes

Simulation = Environment | Split
Batch = SampleBatch | MultiAgentBatch


def open_policy(
    path: Path, task: str | None, action_repeat: int | None
) -> tuple[Any, Simulation, str]:
    """The policy, its environment, and the name of that: `task`, or else the saved one."""
    policy, split = checkpoint.load_policy(path), checkpoint.saved_split(path)
    if not (task := task or checkpoint.saved_task(path)):
        raise ValueError(f"The policy at {path} names no task. Give --task one from `jaxrl list`.")
    if isinstance(policy, JointPolicy) and not split:
        raise ValueError(f"The joint policy at {path} was saved without its `split=`.")
    env = load(task, action_repeat or checkpoint.saved_action_repeat(path), split=split)
    if isinstance(env, Split):
        rollouts.check(env, policy)
        policy.observe(dict.fromkeys(env.agents))  # raises if that takes code
        for name in policy._groups():
            fit.check(policy.policies[name], fit.seat(env, name, dict(policy.mapping), None), task)
    else:
        fit.check(policy, env, task)
    return policy, env, task


def episodes(
    env: Simulation, policy: Any, key: jax.Array, count: int, steps: int, mode: bool
) -> Iterator[Batch]:
    """Tables on the host, which together hold `count` episodes of at most `steps` steps."""
    size, steps = -(-count // -(-count // _AT_ONCE)), min(steps, unsplit(env)._step_limit)

    def first_episodes(batch: SampleBatch, wanted: int) -> SampleBatch:
        ids = np.asarray(batch["eps_id"])
        environments = np.arange(len(ids)) // (len(ids) // size)  # each may have several agents
        is_wanted = (ids == ids[:, :1]) & (environments < wanted)[:, None]
        return jax.device_get(batch).flatten()[is_wanted.ravel()]

    for done in range(0, count, size):
        arguments = policy, jax.random.fold_in(key, done), size, steps, mode
        if not isinstance(env, Split):
            yield first_episodes(rollout(env, *arguments), count - done)
            continue
        batches = rollouts.rollout(env, *arguments).policy_batches
        tables = {name: first_episodes(batch, count - done) for name, batch in batches.items()}
        yield MultiAgentBatch(tables, sum(x.count for x in tables.values()) // len(env.agents))


def steps_of(batch: Batch) -> SampleBatch:
    """A row for each step of the task. The agents of a split all get its reward, so one's do."""
    if isinstance(batch, SampleBatch):
        return batch
    rows = next(iter(batch.policy_batches.values()))
    return rows[rows["agent_index"] == rows["agent_index"][0]]


def returns(batch: Batch, gamma: float) -> np.ndarray:
    """Of each episode, whose rows lie together."""
    rows = steps_of(batch)
    t, rewards = np.asarray(rows["t"]), np.asarray(rows["rewards"], float)
    return np.add.reduceat(rewards * gamma**t, np.flatnonzero(t == 0))


def mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / math.sqrt(len(values)))


def load(
    task: str, action_repeat: int, engine: str = "auto", split: Mapping[str, Any] | None = None
) -> Simulation:
    tasks = {"-".join(names): names for names in suite.ALL_TASKS}
    if task not in tasks:
        raise ValueError(messages.unknown("task", task, tasks))
    env = suite.load(*tasks[task], engine=engine)
    env = wrappers.repeat_action(env, action_repeat) if action_repeat > 1 else env
    return multi_agent.split(env, **split) if split else env


def unsplit(env: Simulation) -> Environment:
    return env.unsplit if isinstance(env, Split) else env
