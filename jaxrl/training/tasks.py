"""Puts a saved policy in its task, and runs episodes of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl import multi_agent, suite, wrappers
from jaxrl._core import memory, messages
from jaxrl.batch import SampleBatch
from jaxrl.batch.rollouts import rollout
from jaxrl.checkpoints import saved_policy
from jaxrl.control import Environment, wrapper_specs
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.multi_agent import JointPolicy, rollouts
from jaxrl.multi_agent.batch import MultiAgentBatch
from jaxrl.multi_agent.splitting import Split
from jaxrl.serving import fit, preprocessing

_AT_ONCE = 256  # episodes
_OTHER_COLUMNS = 27  # bytes of a row, besides its observations and action
_LOG_COPIES = 3  # the parts, the whole, and the table that is written
_FIGURES = 64  # bytes of an episode's return and value, as Python floats in lists

Simulation = Environment | Split
Batch = SampleBatch | MultiAgentBatch


class Opened(NamedTuple):
    """A saved policy, ready to run.

    Attributes:
      policy: with its preprocessor.
      env: the task that is called `task`, inside the policy's wrappers.
      fingerprint: that of the `SavedPolicy`.
    """

    policy: Any
    env: Simulation
    task: str
    fingerprint: str


def open_policy(path: Path, task: str | None, action_repeat: int | None) -> Opened:
    """The policy at `path` as it was trained, but for a `task` or `action_repeat` that is given."""
    saved = saved_policy.load(path)
    if not (task := task or saved.task):
        raise ValueError(f"The policy at {path} names no task. Give --task one from `jaxrl list`.")
    if isinstance(saved.policy, JointPolicy) and not saved.split:
        raise ValueError(f"The joint policy at {path} was saved without its `split=`.")
    specs = saved.policy.wrappers
    specs = wrapper_specs.with_action_repeat(specs, action_repeat) if action_repeat else specs
    env = load(task, specs, split=saved.split)
    if isinstance(env, Split):
        rollouts.check(env, saved.policy)
        saved.policy.observe(dict.fromkeys(env.agents))  # raises if that takes code
    policy = preprocessing.attach(saved.policy, saved.preprocessor, env.observation_spec())
    if isinstance(env, Split):
        for name in policy.groups():
            fit.check(policy.policies[name], fit.agent_specs(env, name, saved.mapping, None), task)
    else:
        fit.check(policy, env, task)
    return Opened(policy, env, task, saved.fingerprint())


def check_memory(env: Simulation, count: int, steps: int, is_logged: bool = False) -> None:
    """Raises unless `count` episodes can be run, and their returns or whole logs be kept."""
    steps = min(steps, unsplit(env).step_limit)
    specs = env.observation_spec(), env.observation_spec(), env.action_spec()
    episode = steps * (memory.size_of(specs) + _OTHER_COLUMNS)
    at_once = min(count, _AT_ONCE)
    running = {f"running {at_once:,} episodes of {steps:,} steps": at_once * episode}
    memory.check(running, memory.of_device())
    kept = _LOG_COPIES * episode if is_logged else _FIGURES
    memory.check({f"keeping {count:,} episodes of {steps:,} steps": count * kept}, memory.of_host())


def episodes(
    env: Simulation, policy: Any, key: jax.Array, count: int, steps: int, mode: bool
) -> Iterator[Batch]:
    """Tables on the host, which together hold `count` episodes of at most `steps` steps."""
    size, steps = -(-count // -(-count // _AT_ONCE)), min(steps, unsplit(env).step_limit)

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
    task: str, specs: Wrappers, engine: str = "auto", split: Mapping[str, Any] | None = None
) -> Simulation:
    tasks = {"-".join(names): names for names in suite.ALL_TASKS}
    if task not in tasks:
        raise ValueError(messages.unknown("task", task, tasks))
    env = wrappers.apply(suite.load(*tasks[task], engine=engine), specs)
    return multi_agent.split(env, **split) if split else env


def unsplit(env: Simulation) -> Environment:
    return env.unsplit if isinstance(env, Split) else env
