"""Loads the policies, and checks that they and the logs belong together."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxrl import ope
from jaxrl._core import importing
from jaxrl._core.types import Json, StrPath
from jaxrl.batch import SampleBatch
from jaxrl.checkpoints import saved_policy
from jaxrl.checkpoints.descriptions import Offers
from jaxrl.checkpoints.saved_policy import SavedPolicy
from jaxrl.multi_agent import JointPolicy
from jaxrl.ope import candidates
from jaxrl.ope.base import Batch, OffPolicyEstimator
from jaxrl.ope.comparison import alignment, observations
from jaxrl.ope.comparison.reading import NO_OBSERVATIONS, Columns, Needs
from jaxrl.policies import MLPPolicy, Policy
from jaxrl.policies.base import wrappers_of

LOGS = "logs"

Source = Policy | candidates.Function | StrPath
Sources = Mapping[str, Source] | Sequence[StrPath | ope.LoggedTarget]
Behavior = Source | Sequence[Source] | ope.Mixture | None


class Problem(NamedTuple):
    """What is to be estimated, and from what."""

    batch: SampleBatch  # flat, with its actions in the task's units
    policies: dict[str, Policy]  # which take its observations, and give such actions
    behavior: Policy | ope.Mixture | None
    gamma: float
    options: dict[str, Json]  # of every estimator
    episodes: int
    independent: int  # how many the environment ran, however many agents share each
    longest: int
    horizon: int
    logged: ope.ReturnDistribution
    notes: list[str]

    @property
    def is_blind(self) -> bool:
        """Whether the logs had no observations."""
        return NO_OBSERVATIONS in self.notes


def load(policies: Sources, offers: Offers) -> dict[str, SavedPolicy]:
    """By name. A function, or "uniform", is a policy only once the logs are known."""
    if isinstance(policies, list | tuple):
        names = [x.column if isinstance(x, ope.LoggedTarget) else x for x in policies]
        if all(isinstance(x, str | os.PathLike) for x in names):
            pairs = set(zip(map(str, names), map(type, policies), strict=True))
            if len({name for name, _ in pairs}) < len(
                {(k, x is ope.LoggedTarget) for k, x in pairs}
            ):
                raise ValueError("A column has the name of another candidate. Rename one of them.")
            policies = dict(zip(map(str, names), policies, strict=True))
    if not isinstance(policies, Mapping) or not all(isinstance(x, str) for x in policies):
        raise TypeError('Give the policies by name, as in {"old": policy, "new": other}.')
    if not policies or LOGS in policies:
        raise ValueError(f"Give at least one policy, and none with the logs' own name, {LOGS!r}.")
    return {name: _load(policy, offers) for name, policy in policies.items()}


def load_behavior(behavior: Behavior, offers: Offers) -> dict[str, SavedPolicy]:
    """Named apart from the candidates."""
    behavior = list(behavior.policies) if isinstance(behavior, ope.Mixture) else behavior
    listed = behavior if isinstance(behavior, list | tuple) else [behavior] * (behavior is not None)
    return {f"logging policy {i}": _load(x, offers) for i, x in enumerate(listed, 1)}  # type: ignore[arg-type]


def needs(saved: Mapping[str, SavedPolicy], horizon: int | None) -> Needs:
    blind = str, ope.Uniform, ope.LoggedTarget
    seeing = [x.policy for x in saved.values() if not isinstance(x.policy, blind)]
    return Needs(bool(seeing), any(isinstance(x, Policy) for x in seeing), horizon)


def prepare(
    logs: Batch,
    saved: Mapping[str, SavedPolicy],
    loggers: Mapping[str, SavedPolicy],
    gamma: float,
    options: dict[str, Json],
    declared: alignment.Declared,
    columns: Columns,
    notes: list[str],
) -> Problem:
    """`columns` are those that the user named."""
    if twice := saved.keys() & loggers.keys():
        raise ValueError(f"Give the candidate {min(twice)!r} another name.")
    saved, notes = {**saved, **loggers}, list(notes)
    given = {name: _resolve(name, x.policy, logs, columns, notes) for name, x in saved.items()}
    logs, policies = alignment.align(logs, given, declared)
    if len({x.agents if isinstance(x, JointPolicy) else () for x in policies.values()}) > 1:
        raise ValueError("The policies must all be one agent's, or all be of the same agents.")
    if isinstance(first := next(iter(policies.values())), JointPolicy):
        logs = first.joint_batch(logs)  # type: ignore[arg-type]
    batch = OffPolicyEstimator.convert_ma_batch_to_sample_batch(logs)
    seeing = {
        k: x for k, x in policies.items() if not isinstance(x, ope.LoggedTarget | ope.Uniform)
    }
    members = [x for own in seeing.values() for x in alignment.members(own)]
    if members and all(isinstance(x, MLPPolicy) and not x.masks_actions for x in members):
        batch = batch.replace(obs=jax.tree.map(lambda x: x.astype(float), batch["obs"]))

    plain = ope.DirectMethod(first, gamma, **options)
    plain.check(batch)
    arranged, errors = plain.arrange(batch)
    errors[0].throw(batch)
    episodes = jax.device_get(arranged.episodes)
    batch, stacks = observations.restack(batch, episodes, seeing) if seeing else (batch, {})
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), dict(batch))
    for name, policy in policies.items():
        if not isinstance(policy, ope.LoggedTarget):
            seen = stacks.get(name), saved[name].preprocessor, columns.get("obs", ())
            policies[name] = observations.adapt(name, policy, row, *seen, notes.append)

    count, independent = int(episodes.count), int(episodes.trials()[1])
    if independent != count:
        notes.append(
            "Several agents share the logged policy. A value is their mean return if they all "
            "take up a policy, so the weights multiply every agent's ratios."
        )
    if cut := int(np.count_nonzero(arranged.censoring.is_cut)):
        notes.append(
            f"{cut:,} of the episodes stop before the horizon without terminating. They count as "
            "cut off by chance, and those that go on stand in for them. If they did terminate, "
            "say so in a terminateds column."
        )
    known = [policies.pop(name) for name in loggers]
    behavior = ope.Mixture(known) if len(known) > 1 else next(iter(known), None)
    counts = count, independent, int(episodes.step.max()) + 1, int(episodes.horizon)
    logged = ope.ReturnDistribution.of(arranged)
    return Problem(batch, policies, behavior, gamma, options, *counts, logged, notes)


def _load(source: Source, offers: Offers) -> SavedPolicy:
    if isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        if Path(text).expanduser().exists():
            return saved_policy.load(text, offers)
        if found := re.fullmatch(r"uniform(?::(\d+))?", text):
            source = ope.Uniform(int(found[1])) if found[1] else text
            return SavedPolicy(source, None, None, None, {}, None)
        if not importing.is_name(text):
            return saved_policy.load(text)  # which says what is missing
        source = importing.load(text)  # type: ignore[assignment]
    if isinstance(source, Policy):
        source = source.with_wrappers(wrappers_of(source))
    elif not callable(source) or isinstance(source, type):
        raise TypeError(
            f"Compare a Policy, its folder or a function, not a {type(source).__name__}."
        )
    return SavedPolicy(source, None, None, None, {}, None)


def _resolve(
    name: str, candidate: candidates.Candidate, logs: Batch, columns: Columns, notes: list[str]
) -> Policy:
    if isinstance(candidate, Policy) and not isinstance(candidate, ope.LoggedTarget | ope.Uniform):
        return candidate
    batch = alignment.as_table(OffPolicyEstimator.convert_ma_batch_to_sample_batch(logs))
    if isinstance(candidate, ope.LoggedTarget):  # whose header may also be the logs' own
        column = next((k for k, x in columns.items() if x == candidate.column), candidate.column)
        candidate = candidate.replace(column=column)
    policy = candidates.as_policy(candidate, batch)
    if isinstance(candidate, str) and isinstance(policy, ope.Uniform):
        notes.append(
            f"{name} picks among the {policy.num_choices:,} choices that the logs suggest, which "
            "count from 0. For another number, such as 100, give uniform:100."
        )
    return policy
