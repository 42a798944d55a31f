"""Puts logs and policies in the same terms, whatever wrappers each was made with.

`jaxrl collect` says in columns how long its actions last and how they scale to the task's. For
other logs the user says so, wherever a policy's wrappers make it matter.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxrl.batch import SampleBatch, schema
from jaxrl.control import wrapper_specs
from jaxrl.multi_agent import JointPolicy
from jaxrl.multi_agent.batch import MultiAgentBatch, by_policy
from jaxrl.ope.base import Batch
from jaxrl.ope.candidates import LoggedTarget
from jaxrl.ope.episodes import Episodes
from jaxrl.policies import NetworkPolicy, Policy
from jaxrl.serving import rescaling

Policies = Mapping[str, Policy]
COLUMNS = "action_repeat", "action_scale", "action_shift", "timestep_override"
find_episodes = jax.jit(Episodes.find)


class Declared(NamedTuple):
    """What the user says of the logs."""

    action_repeat: int | None = None
    action_units: str | None = None


def align(logs: Batch, policies: Policies, declared: Declared) -> tuple[Batch, dict[str, Policy]]:
    """The logs as tables, and the policies, with every action as the task gets it."""
    if declared.action_units not in (None, "task", "policy"):
        raise ValueError(f'action_units is "task" or "policy", not {declared.action_units!r}.')
    _check_action_repeat(logs, policies, declared.action_repeat)
    _check_timestep(logs, policies)
    converted = {name: rescaling.in_task_units(policy) for name, policy in policies.items()}
    networks = (
        x for own in converted.values() for x in members(own) if isinstance(x, NetworkPolicy)
    )
    targets = {x for x in policies.values() if isinstance(x, LoggedTarget)}
    bounds = [x.bounds for network in networks for x in network.heads if x.bounds]

    def convert(rows: SampleBatch) -> SampleBatch:
        rows = as_table(rows)
        if not isinstance(rows["actions"], jax.Array):
            return rows
        if "action_scale" in rows and "action_shift" in rows:
            scale, shift = (np.asarray(rows[x], float) for x in ("action_scale", "action_shift"))
        else:
            scale, shift = _unrecorded(np.asarray(rows["actions"]), policies, declared.action_units)
        is_identity = np.all(scale == 1) and np.all(shift == 0)
        return rows if is_identity else _rescaled(rows, scale, shift, bounds, targets)

    if isinstance(logs, SampleBatch):
        return convert(logs), converted
    batches = {name: convert(rows) for name, rows in logs.policy_batches.items()}
    return MultiAgentBatch(batches, logs.env_steps()), converted


def members(policy: Policy) -> list[Policy]:
    return list(policy.policies.values()) if isinstance(policy, JointPolicy) else [policy]


def check_part(policies: Policies, declared: Declared, name: object, part: Batch) -> None:
    """For one file of logs that were joined without its columns, as the others have none."""
    _check_action_repeat(part, policies, declared.action_repeat)
    _check_timestep(part, policies)
    for rows in (x for x in by_policy(part).values() if "action_scale" in x):
        scale, shift = (np.asarray(rows.get(x, 0)) for x in ("action_scale", "action_shift"))
        if np.any(scale != 1) or np.any(shift != 0) or declared.action_units == "policy":
            raise ValueError(
                f"{name} says what units its actions are in, and other files of the logs do not, "
                "so they may differ. Give every file the columns action_scale and action_shift."
            )


def as_table(rows: SampleBatch) -> SampleBatch:
    """Flat, with the same episodes, and with any probabilities as `action_logp` too."""
    if missing := [name for name in schema.REQUIRED if name not in rows]:
        raise ValueError(f"The batch lacks these columns: {', '.join(missing)}.")
    if len(rows.shape) > 1 and "eps_id" not in rows:
        rows = rows.replace(eps_id=find_episodes(rows).number.reshape(rows.shape))
    if "action_prob" in rows and "action_logp" not in rows:
        rows = rows.replace(action_logp=jax.numpy.log(rows["action_prob"]))
    return rows.flatten()


def _check_action_repeat(logs: Batch, policies: Policies, declared: int | None) -> None:
    """Raises unless a row of the logs lasts as long as an action of every policy."""
    columns = [x["action_repeat"] for x in by_policy(logs).values() if "action_repeat" in x]
    found = {int(x) for column in columns for x in np.unique(np.asarray(column))}
    if len(found) > 1:
        raise ValueError(f"The logs mix actions that last {sorted(found)} steps. Use one kind.")
    if declared and found - {declared}:
        raise ValueError(f"An action repeat of {declared} is given, and the logs say {min(found)}.")
    logged = found.pop() if found else declared
    for name, policy in policies.items():
        repeat = wrapper_specs.action_repeat(policy.wrappers)
        start = f"The policy {name!r} has an action repeat of {repeat}, and the logs"
        if logged is None and repeat > 1:
            raise ValueError(
                f"{start} do not say how many of the task's steps a row lasts. If it is {repeat} "
                f"too, pass --action-repeat {repeat}, or action_repeat={repeat} in Python."
            )
        if logged not in (None, repeat):
            raise ValueError(f"{start} have {logged}, so they cannot tell its value.")


def _check_timestep(logs: Batch, policies: Policies) -> None:
    """Raises unless every policy, and any logs that tell, have one `control_timestep`."""
    columns = [x["timestep_override"] for x in by_policy(logs).values() if "timestep_override" in x]
    owners = {np.float32(x): "the logs" for column in columns for x in np.unique(column)}
    for name, policy in policies.items():
        timestep = np.float32(wrapper_specs.timestep_override(policy.wrappers))
        owners.setdefault(timestep, f"the policy {name!r}")
    if len(owners) > 1:
        found = (f"{x:g} s in {k}" if x else f"the task's own in {k}" for x, k in owners.items())
        raise ValueError(
            f"The control_timestep is {', and '.join(found)}. Logs tell only the value of a policy "
            "that acts as often as they did."
        )


def _unrecorded(actions: np.ndarray, policies: Policies, units: str | None) -> rescaling.Range:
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
            f"The policy {name!r} was trained under rescale_action, and the logs do not say "
            f"whether their actions are its own, from {own[0]} to {own[1]}, or the task's, from "
            f"{task[0]} to {task[1]}. Pass --action-units (action_units=) policy or task."
        )
    if len(rescaled) > 1:
        raise ValueError("The actions are in the policy's units, and each policy has others.")
    return rescaling.scale_and_shift(policies[name].wrappers)


def _is_within(actions: np.ndarray, bounds: rescaling.Range) -> bool:
    low, high = (np.asarray(x, np.float32) for x in bounds)
    return low.size in (1, actions[:1].size) and bool(np.all((low <= actions) & (actions <= high)))


def _rescaled(
    rows: SampleBatch,
    scale: np.ndarray,
    shift: np.ndarray,
    bounds: Sequence[rescaling.Range],
    targets: set[LoggedTarget],
) -> SampleBatch:
    actions = scale * np.asarray(rows["actions"], float) + shift
    for pair in (x for x in bounds if x[0].shape == actions.shape[1:]):
        low, high = np.asarray(pair, float)
        clipped = np.clip(actions, low, high)  # rounding must not take an action past its bound
        actions = np.where(np.abs(actions - clipped) <= 1e-5 * (high - low), clipped, actions)
    rows = rows.replace(actions=actions)
    stretch = np.log(np.broadcast_to(scale, actions.shape)).reshape(len(actions), -1).sum(axis=1)
    for target in (x for x in targets if x.column not in ("action_logp", "action_prob")):
        own = np.asarray(rows[target.column], float).ravel()
        rows = rows.replace(
            **{target.column: own - stretch if target.log else own / np.exp(stretch)}
        )
    if "action_logp" not in rows:
        return rows
    logp = np.asarray(rows["action_logp"], float)
    logp = np.where(logp == 0, 0, logp - stretch)  # 0 marks a deterministic action, in any units
    return rows.replace(action_logp=logp, action_prob=np.exp(logp))
