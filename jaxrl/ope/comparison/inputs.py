"""Loads the policies and any true values, and checks that they and the logs belong together."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxrl._core.types import StrPath
from jaxrl.batch import SampleBatch, schema
from jaxrl.checkpoints import saved_policy
from jaxrl.checkpoints.saved_policy import SavedPolicy
from jaxrl.control import wrapper_specs
from jaxrl.multi_agent import JointPolicy
from jaxrl.ope import transitions
from jaxrl.ope.base import Batch, OffPolicyEstimator
from jaxrl.ope.comparison import alignment, observations
from jaxrl.policies import MLPPolicy, Policy
from jaxrl.policies.base import wrappers_of

LOGS = "logs"


class Problem(NamedTuple):
    """What is to be estimated, and from what."""

    batch: SampleBatch  # flat, with its actions in the task's units
    policies: dict[str, Policy]  # which take its observations, and give such actions
    gamma: float
    deterministic: bool
    lengths: np.ndarray  # of the episodes
    independent: int  # how many episodes the environment ran, however many agents share each
    unfinished: int  # how many are shorter than the longest, without having terminated
    unexplained: int  # how many of those are not marked as truncated either
    notes: list[str]


def load(policies: Mapping[str, Policy | StrPath] | Sequence[StrPath]) -> dict[str, SavedPolicy]:
    def one(policy: Policy | StrPath) -> SavedPolicy:
        if isinstance(policy, Policy):
            policy = policy.with_wrappers(wrappers_of(policy))
            return SavedPolicy(policy, None, None, None, {}, None)
        if not isinstance(policy, str | os.PathLike):
            raise TypeError(f"Compare a Policy or its folder, not a {type(policy).__name__}.")
        return saved_policy.load(policy)

    if isinstance(policies, list | tuple) and not any(isinstance(x, Policy) for x in policies):
        policies = {str(path): path for path in policies}
    if not isinstance(policies, Mapping) or not all(isinstance(x, str) for x in policies):
        raise TypeError('Give the policies by name, as in {"old": policy, "new": other}.')
    if not policies or LOGS in policies:
        raise ValueError(f"Give at least one policy, and none with the logs' own name, {LOGS!r}.")
    return {name: one(policy) for name, policy in policies.items()}


def prepare(
    logs: Batch,
    saved: Mapping[str, SavedPolicy],
    gamma: float,
    deterministic: bool,
    declared: alignment.Declared,
    headers: Sequence[str],
) -> Problem:
    """`headers` are those of a table's columns of observations, if the user named them."""
    logs, policies = alignment.align(logs, {k: x.policy for k, x in saved.items()}, declared)
    if len({x.agents if isinstance(x, JointPolicy) else () for x in policies.values()}) > 1:
        raise ValueError("The policies must all be one agent's, or all be of the same agents.")
    if isinstance(first := next(iter(policies.values())), JointPolicy):
        logs = first.joint_batch(logs)  # type: ignore[arg-type]
    batch = OffPolicyEstimator.convert_ma_batch_to_sample_batch(logs)
    if all(isinstance(x, MLPPolicy) for k in policies.values() for x in alignment.members(k)):
        batch = batch.replace(obs=jax.tree.map(lambda x: x.astype(float), batch["obs"]))
    episodes = jax.device_get(alignment.find_episodes(batch))
    batch, stacks = observations.restack(batch, episodes, policies)
    notes: list[str] = []
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), dict(batch))
    for name, policy in policies.items():
        seen = stacks.get(name), saved[name].preprocessor, headers
        policies[name] = observations.adapt(name, policy, row, *seen, notes.append)

    is_last = np.roll(episodes.step == 0, -1)
    lengths, last_rows = episodes.step[is_last] + 1, episodes.order[is_last]
    independent = len(lengths) if episodes.trial is None else int(episodes.trial[-1]) + 1
    if independent != len(lengths):
        notes.append(
            "Several agents share the logged policy, and each one's rows count as an episode. So a "
            "value is that of one agent taking up a policy, while the others act as logged."
        )
    is_open = ~np.asarray(transitions.terminated(batch))[last_rows] & (lengths < lengths.max())
    is_open &= bool(batch.keys() & schema.ENDS)  # logs with no flags hold whole episodes
    is_truncated = np.asarray(batch.get("truncateds", np.zeros(batch.count)))[last_rows] != 0
    counts = independent, int(is_open.sum()), int(np.sum(is_open & ~is_truncated))
    return Problem(batch, policies, gamma, deterministic, lengths, *counts, notes)


def read_truths(
    path: Mapping[str, float] | StrPath, saved: Mapping[str, SavedPolicy], problem: Problem
) -> dict[str, float]:
    """Each policy's value. Raises unless it is of what the logs estimate."""
    if isinstance(path, Mapping):
        for name in (x for x in saved if not math.isfinite(path.get(x, math.nan))):
            raise ValueError(f"truth has no value for the policy {name!r}.")
        return {name: float(path[name]) for name in saved}
    gamma, deterministic, horizon = problem.gamma, problem.deterministic, problem.lengths.max()
    try:
        record = json.loads(Path(path).expanduser().read_bytes())
        rows = {
            (x["fingerprint"], x.get("action_repeat", 1)): (float(x["value"]), int(x["horizon"]))
            for x in record["policies"]
        }
        settings = float(record["gamma"]), record["deterministic"]
    except (ValueError, KeyError, TypeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not what `jaxrl evaluate --json` prints: {cause}") from error
    wanted = f"--gamma {gamma:g} --steps {horizon}" + " --deterministic" * deterministic
    advice = f"Run `jaxrl evaluate` on every policy, with {wanted}."
    if settings != (gamma, deterministic):
        raise ValueError(
            f"{path} has gamma {settings[0]:g} and deterministic {settings[1]}. {advice}"
        )
    truths = {}
    for name, one in saved.items():
        fingerprint, repeat = one.fingerprint(), wrapper_specs.action_repeat(one.policy.wrappers)
        if (repeats := [x for known, x in rows if known == fingerprint]) and repeat not in repeats:
            raise ValueError(
                f"{path} has the value of {name} at an action repeat of {repeats[0]}, and it is "
                f"estimated at its own, {repeat}. {advice}"
            )
        truths[name], steps = rows.get((fingerprint, repeat), (math.nan, horizon))
        if not math.isfinite(truths[name]):
            raise ValueError(f"{path} has no value for the policy that is now at {name}. {advice}")
        if steps != horizon:
            raise ValueError(f"{path} is of {steps} steps, and the logs are of {horizon}. {advice}")
    return truths
