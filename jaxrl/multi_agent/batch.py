"""The experience of several policies in the same episodes."""

from __future__ import annotations

import builtins
import types
from collections.abc import Iterable, Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxrl._core import messages
from jaxrl._core.types import PyTree
from jaxrl.batch import runs, sample, schema
from jaxrl.batch.sample import SampleBatch


@jax.tree_util.register_pytree_with_keys_class
class MultiAgentBatch:
    """A `SampleBatch` for each policy, from `env_steps` steps of the environment.

    Whatever selects rows counts in those steps, and keeps the agents of a step together. That
    needs the columns `eps_id` and `t`, and runs on the host.
    """

    def __init__(self, policy_batches: Mapping[str, SampleBatch], env_steps: int) -> None:
        for policy, batch in policy_batches.items():
            if not isinstance(policy, str) or not isinstance(batch, SampleBatch):
                raise TypeError(
                    "policy_batches maps a name to a SampleBatch, "
                    f"not {policy!r} to a {type(batch).__name__}."
                )
        if env_steps != int(env_steps) or env_steps < 0:
            raise ValueError(f"env_steps must be a count, not {env_steps}.")
        self._batches, self._env_steps = dict(sorted(policy_batches.items())), int(env_steps)

    @property
    def policy_batches(self) -> Mapping[str, SampleBatch]:
        return types.MappingProxyType(self._batches)

    @property
    def count(self) -> int:
        """The same as `env_steps()` and `len(batch)`."""
        return self._env_steps

    def env_steps(self) -> int:
        return self._env_steps

    def agent_steps(self) -> int:
        """The number of rows of all policies."""
        return sum(batch.count for batch in self._batches.values())

    def size_bytes(self) -> int:
        return sum(batch.size_bytes() for batch in self._batches.values())

    def concat(self, *others: SampleBatch | MultiAgentBatch) -> Self:
        """These steps, and then those of the others. See `concat_samples`."""
        parts = self, *others
        joined = sample.join([by_policy(part) for part in parts])
        batches = {policy: SampleBatch.from_trees(*table) for policy, table in joined.items()}
        return type(self)(batches, sum(part.env_steps() for part in parts))

    def slice(self, start: int, end: int) -> Self:
        """The same as `batch[start:end]`."""
        return self[start:end]

    def shuffle(self, key: jax.Array) -> Self:
        steps = _Steps(self)
        return type(self)(*steps.take(steps.order(key)))

    def minibatches(self, size: int, key: jax.Array | None = None) -> list[Self]:
        """Every step once, `size` at a time, and shuffled if given a key. The last may be short."""
        steps = _Steps(self)
        order = steps.order(key)
        return [type(self)(*steps.take(order[part])) for part in sample.cut(len(order), size)]

    def split_by_episode(self) -> list[Self]:
        """A batch for each episode, in order of appearance, with its steps in order."""
        steps = _Steps(self)
        groups = np.split(steps.order(), np.bincount(steps.episodes).cumsum())[:-1]
        return [type(self)(*steps.take(group)) for group in groups]

    def __getitem__(self, key: str | builtins.slice) -> Any:
        """A policy's batch, or a slice of the steps."""
        if isinstance(key, slice):
            steps = _Steps(self)
            return type(self)(*steps.take(steps.order()[key]))
        if key not in self._batches:
            raise KeyError(messages.unknown("policy", key, self._batches))
        return self._batches[key]

    def __contains__(self, policy: object) -> bool:
        return policy in self._batches

    def __len__(self) -> int:
        return self._env_steps

    def __repr__(self) -> str:
        return f"MultiAgentBatch({self._batches}, env_steps={self._env_steps})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[tuple[str, ...], int]]:
        children = [(jax.tree_util.DictKey(name), x) for name, x in self._batches.items()]
        return children, (tuple(self._batches), self._env_steps)

    @classmethod
    def tree_unflatten(cls, static: tuple[tuple[str, ...], int], children: PyTree) -> Self:
        batch = object.__new__(cls)
        batch._batches, batch._env_steps = dict(zip(static[0], children, strict=True)), static[1]
        return batch


def concat_samples(
    samples: Iterable[SampleBatch | MultiAgentBatch],
) -> SampleBatch | MultiAgentBatch:
    """The rows of all the batches, in order. It is a `MultiAgentBatch` if any of them is.

    An episode may go on from one batch to the next. If a later batch's rows cannot continue the
    episode with their id, they are another, and get an unused id.
    """
    batches = list(samples)
    singles = [batch for batch in batches if isinstance(batch, SampleBatch)]
    if len(singles) == len(batches):
        return singles[0].concat(*singles[1:]) if singles else SampleBatch({})
    return MultiAgentBatch(by_policy(batches[0]), batches[0].env_steps()).concat(*batches[1:])


def by_policy(batch: SampleBatch | MultiAgentBatch) -> Mapping[str, SampleBatch]:
    if isinstance(batch, MultiAgentBatch):
        return batch.policy_batches
    if isinstance(batch, SampleBatch):
        return {schema.DEFAULT_POLICY_ID: batch}
    raise TypeError(f"Expected a SampleBatch or a MultiAgentBatch, not a {type(batch).__name__}.")


class _Steps:
    """A batch's steps of the environment, numbered episode by episode and in order of `t`."""

    def __init__(self, batch: MultiAgentBatch) -> None:
        self._rows = {k: jax.device_get(x.merge_axes()) for k, x in batch.policy_batches.items()}
        ids, t = (
            np.concatenate([np.zeros(0, int), *(rows[name] for rows in self._rows.values())])
            for name in ("eps_id", "t")
        )
        pairs = np.column_stack([runs.by_first_row(ids), t])
        steps, numbers = np.unique(pairs, axis=0, return_inverse=True)
        self.episodes = steps[:, 0]
        ends = np.cumsum([rows.count for rows in self._rows.values()], dtype=int)
        # For each policy, its rows sorted by step, and where each step's begin among them.
        self._sorted = [
            (np.argsort(own, kind="stable"), np.searchsorted(np.sort(own), range(len(steps) + 1)))
            for own in np.split(numbers, ends)[:-1]
        ]

    def order(self, key: jax.Array | None = None) -> np.ndarray:
        count = len(self.episodes)
        return np.arange(count) if key is None else np.asarray(jax.random.permutation(key, count))

    def take(self, steps: np.ndarray) -> tuple[dict[str, SampleBatch], int]:
        batches = {}
        for (policy, rows), (order, starts) in zip(self._rows.items(), self._sorted, strict=True):
            sizes = starts[steps + 1] - starts[steps]
            places = np.repeat(starts[steps] - sizes.cumsum() + sizes, sizes)
            batches[policy] = jax.device_put(rows[order[places + np.arange(len(places))]])
        return batches, len(steps)
