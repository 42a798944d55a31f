"""Reads the logs, the policies and any true values, and checks that they belong together."""

from __future__ import annotations

import dataclasses
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl import ope
from jaxrl.batch import SampleBatch
from jaxrl.checkpoints import saved_policy
from jaxrl.cli.labels import parse
from jaxrl.cli.ope import alignment, observations, truths
from jaxrl.distributions import Distribution
from jaxrl.logs import read_batch, reading
from jaxrl.multi_agent import JointPolicy
from jaxrl.multi_agent.batch import by_policy
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.features import ravel
from jaxrl.policies import MLPPolicy, Policy
from jaxrl.policies.layout import named_leaves


class Reader(Policy):
    """A saved policy, on observations as the logs hold them: by its names, or as one vector."""

    policy: MLPPolicy
    view: observations.View = struct.field(pytree_node=False, default=())

    def distribution(self, observation: Any) -> Distribution:
        observation = observations.see(self.view, observation)
        layout, parts = self.policy.layout, named_leaves(observation)
        if parts.keys() != dict(layout).keys():
            ends = np.cumsum([math.prod(shape) for _, shape in layout])
            parts = dict(zip(dict(layout), jnp.split(ravel(observation), ends[:-1]), strict=True))
        return self.policy.distribution(
            {name: parts[name].reshape(shape) for name, shape in layout}
        )


@dataclasses.dataclass(frozen=True)
class Study:
    """What is to be estimated, and from what.

    Attributes:
      lengths: of the episodes.
      unfinished: how many are shorter than the longest, without having terminated.
      unexplained: how many of those are not marked as truncated either.
      notes: what the user should know about how the inputs were read.
    """

    source: str
    batch: SampleBatch
    lengths: np.ndarray
    unfinished: int
    unexplained: int
    policies: dict[str, Any]  # each a Reader, or a JointPolicy of them
    truths: dict[str, float] | None
    gamma: float
    deterministic: bool
    notes: list[str]

    @property
    def has_probabilities(self) -> bool:
        return "action_logp" in self.batch or "action_prob" in self.batch


def read(
    source: str,
    columns: Sequence[str],
    paths: Sequence[Path],
    truth: Path | None,
    gamma: float,
    deterministic: bool,
    declared: alignment.Declared,
    labels: Sequence[str] | None = None,
) -> Study:
    loaded = {str(path): saved_policy.load(path) for path in paths}
    options = dict(map(_column, columns)), parse(labels)
    logs, notes = _read_logs(source, *options)
    saved = {name: x.policy for name, x in loaded.items()}
    if _has_lost_columns(notes):
        _check_files(source, options, saved, declared)
    alignment.check_action_repeat(logs, saved, declared.action_repeat)
    alignment.check_timestep(logs, saved)
    logs, saved = alignment.in_task_units(logs, saved, declared.action_units)
    batch = _rows(logs, list(saved.values()))
    batch = batch.replace(obs=jax.tree.map(lambda x: x.astype(float), batch["obs"]))
    batch, views = observations.restack(batch, saved)
    headers = dict(map(_column, columns)).get("obs", ())
    readers = {
        name: _reader(policy, views[name], loaded[name].preprocessor, batch["obs"], headers)
        for name, policy in saved.items()
    }
    notes += filter(None, (x for name in saved for x in _check_each(name, readers[name], batch)))

    episodes = jax.device_get(jax.jit(Episodes.find)(batch))
    if episodes.trial is not None and episodes.trial[-1] != episodes.number[-1]:
        notes.append(
            "Several agents share the logged policy, and each one's rows count as an episode. So a "
            "value is that of one agent taking up a policy, while the others act as logged."
        )
    is_last = np.roll(episodes.step == 0, -1)
    lengths, last_rows = episodes.step[is_last] + 1, episodes.order[is_last]
    terminated, diverged, truncated = (
        np.asarray(batch.get(name, jnp.zeros(batch.count)))[last_rows] != 0
        for name in ("terminateds", "diverged", "truncateds")
    )
    is_unfinished = (lengths < lengths.max()) & ~terminated & ~diverged
    settings = gamma, deterministic, int(lengths.max())
    return Study(
        source=source,
        batch=batch,
        lengths=lengths,
        unfinished=int(is_unfinished.sum()),
        unexplained=int(np.sum(is_unfinished & ~truncated)),
        policies=readers,
        truths=truths.read(truth, loaded, *settings) if truth else None,
        gamma=gamma,
        deterministic=deterministic,
        notes=list(dict.fromkeys(notes)),
    )


def _has_lost_columns(notes: Sequence[str]) -> bool:
    """Whether only some rows said how their actions reached the task."""
    losses = (x for x in notes if x.startswith("Left out columns"))
    return any(name in re.findall(r"\w+", x) for x in losses for name in alignment.COLUMNS)


def _check_files(
    source: str, options: tuple[Any, Any], saved: dict[str, Any], declared: alignment.Declared
) -> None:
    for path in reading._find(Path(source).expanduser()):
        part, notes = _read_logs(str(path), *options)
        if _has_lost_columns(notes):
            raise ValueError(
                f"Only some rows of {path} say how long their actions last, or in what units they "
                "are. Put the others in a file of their own."
            )
        alignment.check_part(path, part, saved, declared)


def _read_logs(
    source: str, columns: dict[str, Any], labels: dict[str, list[str]]
) -> tuple[Any, list[str]]:
    """The logs, and the reader's warnings.

    A saved policy knows choices only by number, so the order of any labels must be given.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        logs = read_batch(source, columns, labels=labels)
    for batch in by_policy(logs).values():
        for cell, words in batch.labels.items():
            if list(words) not in labels.values():
                raise ValueError(
                    f"In the logs, {cell} holds words, and the policies know only numbers. List "
                    f"the words for 0, 1 and so on, as in --labels {cell}={','.join(words[:10])}."
                )
    return logs, [str(x.message) for x in caught if x.category is UserWarning]


def _reader(
    policy: Any, view: observations.View, preprocessor: Any, obs: Any, headers: str | Sequence[str]
) -> Policy:
    if isinstance(policy, JointPolicy):
        members = {
            name: _reader(policy.policies[name], view, preprocessor, obs[agents[0]], ())
            for name, agents in policy.groups().items()
        }
        return policy.replace(policies=members)
    headers = [headers] if isinstance(headers, str) else headers
    return Reader(policy, observations.preprocessed(view, policy, preprocessor, obs, headers))


def _rows(logs: Any, readers: Sequence[Any]) -> SampleBatch:
    """A table of the rows of one policy or, for joint policies, of the environment's steps."""
    first = readers[0]
    if len({getattr(x, "agents", ()) for x in readers}) > 1:
        raise ValueError("The policies must all be one agent's, or all be of the same agents.")
    if isinstance(first, JointPolicy):
        return first.joint_batch(logs)
    return ope.ImportanceSampling(first, 1.0).convert_ma_batch_to_sample_batch(logs).flatten()


def _check_each(name: str, policy: Any, batch: SampleBatch) -> list[str | None]:
    if not isinstance(policy, JointPolicy):
        return [_check_fit(name, policy, batch["obs"], batch["actions"])]
    obs, actions, members = batch["obs"], batch["actions"], dict[str, Any](policy.policies)
    return [
        _check_fit(f"{name} ({x})", members[id_], obs[x], actions[x]) for x, id_ in policy.mapping
    ]


def _column(option: str) -> tuple[str, Any]:
    name, _, headers = (part.strip() for part in option.partition("="))
    if not name or not headers:
        raise ValueError(f"--column takes NAME=HEADER, as in rewards=score, and not {option!r}.")
    constants = {"true": True, "false": False, "none": None}
    return name, headers.split(",") if "," in headers else constants.get(headers.lower(), headers)


def _check_fit(name: str, reader: Reader, obs: Any, actions: Any) -> str | None:
    """Raises unless the policy can read the logs. If that takes an assumption, it says which."""
    policy, first = reader.policy, jax.tree.map(lambda x: x[0], obs)
    obs = jax.tree.map(lambda x: x[None], observations.see(reader.view, first))
    taken = {part: math.prod(shape) for part, shape in policy.layout}
    logged = {part: x[0].size for part, x in named_leaves(obs).items()}
    is_flat = len(logged) == 1
    if logged != taken and not (is_flat and sum(logged.values()) == sum(taken.values())):
        raise ValueError(
            f"The policy at {name} takes observations of {_sizes(taken)}, and those in the logs "
            f"have {_sizes(logged)}."
        )
    if not isinstance(actions, jax.Array) or actions.shape[1:] not in _action_shapes(policy):
        raise ValueError(
            f"The policy at {name} gives actions of shape {policy.log_scale.shape}, and those in "
            f"the logs have {jax.tree.map(lambda x: x.shape[1:], actions)}."
        )
    if not jnp.issubdtype(actions.dtype, jnp.floating) and not policy.num_choices:
        raise ValueError(
            f"The logged actions are whole numbers, as discrete ones are, and the policy at {name} "
            "is continuous."
        )
    if logged != taken and len(taken) > 1:
        return f"Each logged observation is one vector, which was read as {_sizes(taken)}."
    return None


def _action_shapes(policy: MLPPolicy) -> list[tuple[int, ...]]:
    return [(), (1,)] if policy.log_scale.size == 1 else [policy.log_scale.shape]


def _sizes(sizes: dict[str, int]) -> str:
    return ", ".join(
        f"{name} ({size})" if name else f"{size} numbers" for name, size in sizes.items()
    )
