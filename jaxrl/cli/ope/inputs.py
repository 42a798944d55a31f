"""Reads the logs, the policies and any true values, and checks that they belong together."""

from __future__ import annotations

import dataclasses
import json
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import ope, policies, trees
from jaxrl.batch import SampleBatch, multi_agent
from jaxrl.cli.labels import parse
from jaxrl.distributions import Distribution
from jaxrl.io import load_policy
from jaxrl.io.checkpoint import saved_action_repeat
from jaxrl.io.logs import read_batch
from jaxrl.multi_agent import JointPolicy
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.features import ravel
from jaxrl.policies import MLPPolicy, Policy


class Reader(Policy):
    """A saved policy, on observations as the logs hold them: by its names, or as one vector."""

    policy: MLPPolicy

    def distribution(self, observation: Any) -> Distribution:
        layout, parts = self.policy.layout, policies.named_leaves(observation)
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
    labels: Sequence[str] | None,
) -> Study:
    saved = {str(path): load_policy(path) for path in paths}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        logs = _read_logs(source, dict(map(_column, columns)), parse(labels))
    readers = {name: _reader(policy) for name, policy in saved.items()}
    batch = _rows(logs, list(readers.values()))
    batch = batch.replace(obs=jax.tree.map(lambda x: x.astype(float), batch["obs"]))
    notes = [str(warning.message) for warning in caught if warning.category is UserWarning]
    notes += filter(None, (x for name in saved for x in _check_each(name, saved[name], batch)))
    notes += (
        f"The policy at {name} holds each action for {repeat} steps. Its estimates hold only if a "
        "row of the logs is that long too."
        for name in saved
        if (repeat := saved_action_repeat(name)) > 1
    )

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
    return Study(
        source=source,
        batch=batch,
        lengths=lengths,
        unfinished=int(is_unfinished.sum()),
        unexplained=int(np.sum(is_unfinished & ~truncated)),
        policies=readers,
        truths=_truths(truth, saved, gamma, deterministic, int(lengths.max())) if truth else None,
        gamma=gamma,
        deterministic=deterministic,
        notes=list(dict.fromkeys(notes)),
    )


def _read_logs(source: str, columns: dict[str, Any], labels: dict[str, list[str]]) -> Any:
    """A saved policy knows choices only by number, so the order of any labels must be given."""
    logs = read_batch(source, columns, labels=labels)
    for batch in multi_agent.by_policy(logs).values():
        for cell, words in batch.labels.items():
            if list(words) not in labels.values():
                raise ValueError(
                    f"In the logs, {cell} holds words, and the policies know only numbers. List "
                    f"the words for 0, 1 and so on, as in --labels {cell}={','.join(words[:10])}."
                )
    return logs


def _reader(policy: Any) -> Policy:
    if isinstance(policy, JointPolicy):
        return policy.replace(policies={k: _reader(x) for k, x in policy.policies.items()})
    return Reader(policy)


def _rows(logs: Any, readers: Sequence[Any]) -> SampleBatch:
    """A table of the rows of one policy or, for joint policies, of the environment's steps."""
    first = readers[0]
    if len({getattr(x, "_agents", ()) for x in readers}) > 1:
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


def _check_fit(name: str, policy: MLPPolicy, obs: Any, actions: Any) -> str | None:
    """Raises unless the policy can read the logs. If that takes an assumption, it says which."""
    taken = {part: math.prod(shape) for part, shape in policy.layout}
    logged = {part: x[0].size for part, x in policies.named_leaves(obs).items()}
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


def _truths(
    path: Path, saved: dict[str, Policy], gamma: float, deterministic: bool, horizon: int
) -> dict[str, float]:
    try:
        record = json.loads(path.read_bytes())
        rows = {
            row["fingerprint"]: (float(row["value"]), int(row["horizon"]))
            for row in record["policies"]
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
    for name, policy in saved.items():
        truths[name], steps = rows.get(trees.fingerprint(policy), (math.nan, horizon))
        if not math.isfinite(truths[name]):
            raise ValueError(f"{path} has no value for the policy that is now at {name}. {advice}")
        if steps != horizon:
            raise ValueError(f"{path} is of {steps} steps, and the logs are of {horizon}. {advice}")
    return truths
