"""Builds a task from its name, and puts a saved policy in it."""

from __future__ import annotations

import types
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax

from jaxrl import multi_agent, wrappers
from jaxrl._core import importing, messages
from jaxrl._core.types import EnvLike, Json, Spec, StrPath
from jaxrl.checkpoints import saved_policy
from jaxrl.control import foreign, wrapper_specs
from jaxrl.control.observation import infer_spec
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.multi_agent import JointPolicy, MultiAgentEnvironment, rollouts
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
    env: EnvLike
    task: str
    fingerprint: str


def load(
    task: str, specs: Wrappers = (), engine: str = "auto", split: Mapping[str, Json] | None = None
) -> EnvLike:
    """The task of that name or factory, inside the wrappers `specs`, and split among agents."""
    if importing.is_name(task):
        env = build(task)
        specs = _beyond(wrapper_specs.of(env), specs, task)
    else:
        from jaxrl import suite  # which imports MuJoCo

        tasks = {"-".join(names): names for names in suite.ALL_TASKS}
        if task not in tasks:
            raise ValueError(messages.unknown("task", task, tasks))
        env = suite.load(*tasks[task], engine=engine)
    env = wrappers.apply(env, specs)
    return multi_agent.split(env, **split) if split else env


def build(factory: str) -> EnvLike:
    """The environment that `file.py:name` or `package.module:name` makes."""
    env = importing.build(factory)
    if not all(hasattr(env, x) for x in ("reset", "step", "action_spec")):
        raise ValueError(
            f"{factory} must give an environment, not {env!r:.80}. For one of gymnax, Brax or "
            "Playground, see jaxrl.interop."
        )
    return env


def open_policy(
    path: StrPath,
    task: str | None,
    action_repeat: int | None,
    network: saved_policy.Template = None,
) -> Opened:
    """The policy at `path` as it was trained, but for a `task` or `action_repeat` that is given."""
    saved = saved_policy.load(path, saved_policy.as_offers(network))
    if not task and importing.is_name(saved.task or ""):
        raise ValueError(
            f"The policy at {path} was trained on {saved.task}, and code is never imported on a "
            "file's word. Name that factory with --task, or `task=` in Python."
        )
    if not (task := task or saved.task):
        raise ValueError(
            f"The policy at {path} names no task. Give --task one from `jaxrl list`, or a factory "
            "as in file.py:name."
        )
    specs = saved.policy.wrappers
    specs = wrapper_specs.with_action_repeat(specs, action_repeat) if action_repeat else specs
    env = load(task, specs, split=saved.split)
    if isinstance(env, MultiAgentEnvironment):
        rollouts.check(env, saved.policy)
        saved.policy.observe(dict.fromkeys(env.agents))  # raises if that takes code
    elif isinstance(saved.policy, JointPolicy):
        raise ValueError(f"The joint policy at {path} was saved without its `split=`.")
    specified = _with_specs(env)
    policy = preprocessing.attach(saved.policy, saved.preprocessor, specified.observation_spec())
    if isinstance(env, MultiAgentEnvironment):
        for name in policy.groups():
            fit.check(policy.policies[name], fit.agent_specs(env, name, saved.mapping, None), task)
    else:
        fit.check(policy, specified, task)
    return Opened(policy, env, task, saved.fingerprint())


def observation_spec(env: EnvLike) -> Spec:
    """Also of an object that has only `reset`, `step` and `action_spec`."""
    if hasattr(env, "observation_spec"):
        return env.observation_spec()
    return infer_spec(jax.eval_shape(foreign.adopt(env).reset, jax.random.key(0))[1].observation)


def _with_specs(env: EnvLike) -> fit.HasSpecs:
    spec = observation_spec(env)
    return types.SimpleNamespace(observation_spec=lambda: spec, action_spec=env.action_spec)


def _beyond(own: Wrappers, wanted: Wrappers, factory: str) -> Wrappers:
    """Those of `wanted` that an environment with its `own` wrappers still lacks."""
    own, others = (wrapper_specs.without(x, wrapper_specs.OPTIONS) for x in (own, wanted))
    if others[: len(own)] != own:
        found, trained = ([f"{x.name}{x.arguments}" for x in specs] for specs in (own, others))
        raise ValueError(f"{factory} has the wrappers {found}, and the policy needs {trained}.")
    return wrapper_specs.named(wanted, wrapper_specs.OPTIONS) + others[len(own) :]


def unsplit(env: EnvLike) -> EnvLike:
    return env.unsplit if isinstance(env, Split) else env
