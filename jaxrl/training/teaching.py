"""Finds DAgger a teacher: a saved policy, or a run of its own within the student's folder."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxrl import wrappers
from jaxrl._core.types import EnvLike
from jaxrl.agents import DAgger
from jaxrl.checkpoints import load_policy, policy_folder, save_policy
from jaxrl.control import Environment, wrapper_specs
from jaxrl.policies import MLPPolicy, Policy
from jaxrl.training import folder, overrides
from jaxrl.training.overrides import Override, Overrides
from jaxrl.training.run import Run
from jaxrl.training.settings import Settings
from jaxrl.wrappers.base import innermost


def with_repeat(given: Overrides, agent: object, env: EnvLike) -> Overrides:
    """A new run holds its actions as long as the teacher that it is given does."""
    teacher = agent.teacher if isinstance(agent, DAgger) else None
    if (agent is None or agent is DAgger or is_needed(agent)) and "teacher" in given:
        teacher = load_policy(overrides.convert("teacher", given["teacher"], str))
    if not isinstance(teacher, Policy):
        return given
    wanted, own = map(wrapper_specs.action_repeat, (teacher.wrappers, wrapper_specs.of(env)))
    return {"action_repeat": Override(max(wanted // own, 1), "the teacher")} | given


def is_needed(agent: object) -> bool:
    return isinstance(agent, DAgger) and agent.teacher is None


def at_hand(settings: Settings, env: Environment, resumed: Path | None) -> Policy:
    """The saved teacher, or a stand-in with which the student is checked before one is trained."""
    if "teacher" in settings:
        return load_policy(
            resumed / folder.TEACHER / folder.POLICY if resumed else settings["teacher"]
        )
    task = _unseen(env)
    policy = MLPPolicy.create(task.observation_spec(), task.action_spec(), jax.random.key(0), ())
    return policy.with_wrappers(task.wrappers)


def provide(run: Run, out: Path | None, train: Callable[..., Run], **options: Any) -> Run:
    """`run` with its true teacher, which is then in `out`. `options` go to a teacher's `train`."""
    settings, agent = run.settings, run.agent
    assert isinstance(agent, DAgger)
    assert agent.teacher is not None
    out = out and out / folder.TEACHER
    if "teacher" in settings:
        if out and not options["resume"]:
            save_policy(out / folder.POLICY, agent.teacher, overwrite=options["overwrite"])
        return run
    if "engine" in settings:  # then the task has a name, which the teacher's policy keeps
        options |= {x: settings[x] for x in ("task", "engine", "action_repeat")}
    else:
        options |= {"task": _unseen(run.env), "action_repeat": 1}
    has_no_run = out and not (out / folder.CHECKPOINT).exists()
    if out and has_no_run and policy_folder.holds_only_a_policy(out / folder.POLICY):
        shutil.rmtree(out / folder.POLICY)  # the copy that a replaced run kept of a saved teacher
    teacher = train(out=out, steps=settings["teacher_steps"], seed=settings["seed"], **options)
    return dataclasses.replace(run, agent=agent.replace(teacher=teacher.policy))


def _unseen(env: Environment) -> Environment:
    """With the task's own observation."""
    if not isinstance(env, Environment):
        raise TypeError(f"DAgger needs an Environment, not {type(env).__name__}.")
    acting = wrapper_specs.without(wrapper_specs.of_actions(env.wrappers), wrapper_specs.OPTIONS)
    return wrappers.apply(innermost(env), acting)
