"""Builds a task from its name, and puts a saved policy in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from jaxrl import multi_agent, wrappers
from jaxrl._core import messages
from jaxrl._core.types import EnvLike, Json, StrPath
from jaxrl.checkpoints import saved_policy
from jaxrl.control import Environment, wrapper_specs
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.multi_agent import JointPolicy, rollouts
from jaxrl.multi_agent.splitting import Split
from jaxrl.policies import Policy
from jaxrl.serving import fit, preprocessing

Progress = Callable[[float], object]
"""Is told what share of some work is done."""


class Opened(NamedTuple):
    """A saved policy, ready to run.

    Attributes:
      policy: with its preprocessor.
      env: the task that is called `task`, inside the policy's wrappers.
      fingerprint: that of the `SavedPolicy`.
    """

    policy: Policy
    env: Environment | Split
    task: str
    fingerprint: str


def load(
    task: str, specs: Wrappers = (), engine: str = "auto", split: Mapping[str, Json] | None = None
) -> Environment | Split:
    """The suite's task of that name, inside the wrappers `specs`, and then split among agents."""
    from jaxrl import suite  # which imports MuJoCo

    tasks = {"-".join(names): names for names in suite.ALL_TASKS}
    if task not in tasks:
        raise ValueError(messages.unknown("task", task, tasks))
    env = wrappers.apply(suite.load(*tasks[task], engine=engine), specs)
    return multi_agent.split(env, **split) if split else env


def open_policy(path: StrPath, task: str | None, action_repeat: int | None) -> Opened:
    """The policy at `path` as it was trained, but for a `task` or `action_repeat` that is given."""
    saved = saved_policy.load(path)
    if not (task := task or saved.task):
        raise ValueError(
            f"The policy at {path} names no task. Give --task one from `jaxrl list` or, in "
            "Python, load the policy and run it in its environment."
        )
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


def unsplit(env: EnvLike) -> EnvLike:
    return env.unsplit if isinstance(env, Split) else env
