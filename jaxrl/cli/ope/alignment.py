"""Puts logs and saved policies in the same terms, whatever wrappers each was made with.

`jaxrl collect` says in columns how long its actions last and how they scale to the task's. For
other logs the user says so, wherever a policy's wrappers make it matter.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.batch import SampleBatch
from jaxrl.control import wrapper_specs
from jaxrl.multi_agent import JointPolicy
from jaxrl.multi_agent.batch import MultiAgentBatch, by_policy
from jaxrl.policies import MLPPolicy
from jaxrl.serving import rescaling

Logs = SampleBatch | MultiAgentBatch
COLUMNS = "action_repeat", "action_scale", "action_shift", "timestep_override"


class Declared(NamedTuple):
    """What the user says of the logs, with `--action-repeat` and `--action-units`."""

    action_repeat: int | None = None
    action_units: str | None = None


def check_part(name: object, part: Logs, policies: Mapping[str, Any], declared: Declared) -> None:
    """For one file of logs that were joined without its columns, as the others have none."""
    check_action_repeat(part, policies, declared.action_repeat)
    check_timestep(part, policies)
    for rows in (x for x in by_policy(part).values() if "action_scale" in x):
        scale, shift = (np.asarray(rows.get(x, 0)) for x in ("action_scale", "action_shift"))
        if np.any(scale != 1) or np.any(shift != 0) or declared.action_units == "policy":
            raise ValueError(
                f"{name} says what units its actions are in, and other files of the logs do not, "
                "so they may differ. Give every file the columns action_scale and action_shift."
            )


def check_action_repeat(logs: Logs, policies: Mapping[str, Any], declared: int | None) -> None:
    """Raises unless a row of the logs lasts as long as an action of every policy."""
    columns = [x["action_repeat"] for x in by_policy(logs).values() if "action_repeat" in x]
    found = {int(x) for column in columns for x in np.unique(np.asarray(column))}
    if len(found) > 1:
        raise ValueError(f"The logs mix actions that last {sorted(found)} steps. Use one kind.")
    if declared and found - {declared}:
        raise ValueError(f"--action-repeat is {declared}, and the logs say {found.pop()}.")
    logged = found.pop() if found else declared
    for name, policy in policies.items():
        repeat = wrapper_specs.action_repeat(policy.wrappers)
        start = f"The policy at {name} has an action repeat of {repeat}, and the logs"
        if logged is None and repeat > 1:
            raise ValueError(
                f"{start} do not say how many of the task's steps a row lasts. If it is {repeat} "
                f"too, pass --action-repeat {repeat}."
            )
        if logged not in (None, repeat):
            raise ValueError(f"{start} have {logged}, so they cannot tell its value.")


def check_timestep(logs: Logs, policies: Mapping[str, Any]) -> None:
    """Raises unless every policy, and any logs that tell, have one `control_timestep`."""
    columns = [x["timestep_override"] for x in by_policy(logs).values() if "timestep_override" in x]
    owners = {np.float32(x): "the logs" for column in columns for x in np.unique(column)}
    for name, policy in policies.items():
        timestep = np.float32(wrapper_specs.timestep_override(policy.wrappers))
        owners.setdefault(timestep, f"the policy at {name}")
    if len(owners) > 1:
        found = (f"{x:g} s in {k}" if x else f"the task's own in {k}" for x, k in owners.items())
        raise ValueError(
            f"The control_timestep is {', and '.join(found)}. Logs tell only the value of a policy "
            "that acts as often as they did."
        )


def in_task_units(
    logs: Logs, policies: Mapping[str, Any], units: str | None
) -> tuple[Logs, dict[str, Any]]:
    """The logs and the policies, with every action as the task gets it."""
    converted = {name: rescaling.in_task_units(policy) for name, policy in policies.items()}
    bounds = [x.bounds for policy in converted.values() for x in _members(policy) if x.bounds]

    def convert(rows: SampleBatch) -> SampleBatch:
        if not isinstance(rows["actions"], jax.Array):
            return rows
        if "action_scale" in rows and "action_shift" in rows:
            scale, shift = (np.asarray(rows[x], float) for x in ("action_scale", "action_shift"))
        else:
            scale, shift = _unrecorded(np.asarray(rows["actions"]), policies, units)
        is_identity = np.all(scale == 1) and np.all(shift == 0)
        return rows if is_identity else _rescaled(rows, scale, shift, bounds)

    if isinstance(logs, SampleBatch):
        return convert(logs), converted
    batches = {name: convert(rows) for name, rows in logs.policy_batches.items()}
    return MultiAgentBatch(batches, logs.env_steps()), converted


def _members(policy: Any) -> list[MLPPolicy]:
    return list[Any](policy.policies.values()) if isinstance(policy, JointPolicy) else [policy]


def _unrecorded(
    actions: np.ndarray, policies: Mapping[str, Any], units: str | None
) -> tuple[Any, Any]:
    """The scale and shift of logs that have none: by `units`, or by the range of `actions`."""
    rescaled = {}
    for name, policy in policies.items():
        found = rescaling.ranges(policy.wrappers)
        if found and not all(np.allclose(*pair) for pair in zip(*found, strict=True)):
            rescaled[found] = name
    if not rescaled or units == "task":
        return 1, 0
    (own, task), name = next(iter(rescaled.items()))
    fits_own, fits_task = (_is_within(actions, x) for x in (own, task))
    if units is None and fits_task and not any(_is_within(actions, x) for x, _ in rescaled):
        return 1, 0
    if units is None and (fits_task or not fits_own or len(rescaled) > 1):
        raise ValueError(
            f"The policy at {name} was trained under rescale_action, and the logs do not say "
            f"whether their actions are its own, from {own[0]} to {own[1]}, or the task's, from "
            f"{task[0]} to {task[1]}. Pass --action-units policy or --action-units task."
        )
    if len(rescaled) > 1:
        raise ValueError("--action-units is policy, and the policies rescale actions differently.")
    return rescaling.scale_and_shift(policies[name].wrappers)


def _is_within(actions: np.ndarray, bounds: rescaling.Range) -> bool:
    low, high = (np.asarray(x, np.float32) for x in bounds)
    if low.size > 1 and low.size != math.prod(actions.shape[1:]):
        return False
    return bool(np.all((low <= actions) & (actions <= high)))


def _rescaled(rows: SampleBatch, scale: Any, shift: Any, bounds: Sequence[Any]) -> SampleBatch:
    actions = scale * np.asarray(rows["actions"], float) + shift
    for pair in (x for x in bounds if x[0].shape == actions.shape[1:]):
        low, high = np.asarray(pair, float)
        clipped = np.clip(actions, low, high)  # rounding must not take an action past its bound
        actions = np.where(np.abs(actions - clipped) <= 1e-5 * (high - low), clipped, actions)
    rows = rows.replace(actions=actions)
    if "action_logp" not in rows:
        return rows
    stretch = np.log(np.broadcast_to(scale, actions.shape)).reshape(len(actions), -1).sum(axis=1)
    logp = np.asarray(rows["action_logp"], float)
    logp = np.where(logp == 0, 0, logp - stretch)  # 0 marks a deterministic action, in any units
    return rows.replace(action_logp=logp, action_prob=np.exp(logp))
