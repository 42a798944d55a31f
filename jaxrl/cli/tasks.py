"""Puts a saved policy in its task, and runs episodes of it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from jaxrl import messages, suite, wrappers
from jaxrl.batch import SampleBatch
from jaxrl.collect import rollout
from jaxrl.control import Environment
from jaxrl.io import checkpoint
from jaxrl.policies import MLPPolicy

_AT_ONCE = 256  # episodes


def open_policy(
    path: Path, task: str | None, action_repeat: int
) -> tuple[MLPPolicy, Environment, str]:
    """The policy, its environment, and the name of that: `task`, or else the saved one."""
    policy = checkpoint.load_policy(path)
    if not (task := task or checkpoint.saved_task(path)):
        raise ValueError(f"The policy at {path} names no task. Give --task one from `jaxrl list`.")
    env = _load(task)
    _check_fit(policy, env, task)
    return policy, wrappers.repeat_action(env, action_repeat) if action_repeat > 1 else env, task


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


def _load(task: str) -> Environment:
    tasks = {"-".join(names): names for names in suite.ALL_TASKS}
    if task not in tasks:
        raise ValueError(messages.unknown("task", task, tasks))
    return suite.load(*tasks[task])


def _check_fit(policy: MLPPolicy, env: Environment, task: str) -> None:
    fitting = MLPPolicy.create(env.observation_spec(), env.action_spec(), jax.random.key(0), ())
    given, needed = ((dict(x.layout), x.log_scale.shape) for x in (policy, fitting))
    if given != needed:
        raise ValueError(
            f"The policy does not fit {task}. Its observation and action have the shapes "
            f"{given[0]} and {given[1]}, and the task's have {needed[0]} and {needed[1]}."
        )
    unbounded = np.array([-np.inf, np.inf])
    bounds, limits = (np.array(x.bounds or unbounded, np.float32) for x in (policy, fitting))
    if not np.array_equal(bounds, limits):
        raise ValueError(
            f"The policy does not fit {task}. Its actions lie between {bounds[0]} and {bounds[1]}, "
            f"and the task's between {limits[0]} and {limits[1]}."
        )
