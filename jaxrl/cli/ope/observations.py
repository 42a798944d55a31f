"""Gives each policy the logged observations as it saw them in training: stacked, preprocessed."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.batch import SampleBatch
from jaxrl.control import wrapper_specs
from jaxrl.multi_agent import JointPolicy
from jaxrl.ope.episodes import Episodes
from jaxrl.policies import MLPPolicy
from jaxrl.policies.layout import Layout, named_leaves
from jaxrl.serving import stacking
from jaxrl.serving.preprocessing import Preprocess

View = tuple[Callable[[Any], Any], ...]
"""Functions that, in turn, make a policy's observation of a logged one."""


def see(view: View, observation: Any) -> Any:
    for function in view:
        observation = function(observation)
    return observation


def restack(batch: SampleBatch, policies: Mapping[str, Any]) -> tuple[SampleBatch, dict[str, View]]:
    """Logs whose observations go back as far as any policy's stack, and each policy's view of them.

    Logs that every policy can read already, or that no stacking would help, are left as they are.
    """
    unchanged: tuple[SampleBatch, dict[str, View]] = batch, dict.fromkeys(policies, ())
    if any(isinstance(x, JointPolicy) for x in policies.values()):
        return unchanged
    logged = _size(batch["obs"])
    if all(_size_of(x.layout) == logged for x in policies.values()):
        return unchanged
    sizes = {_size_of(_frame_layout(x)) for x in policies.values()}
    episodes = jax.device_get(jax.jit(Episodes.find)(batch))
    names = [name for name in ("obs", "new_obs") if name in batch]
    frames = jax.tree.map(lambda x: np.asarray(x)[episodes.order], {x: batch[x] for x in names})
    while _size(frames["obs"]) > max(sizes) and _is_stack(frames["obs"], episodes.step):
        frames = jax.tree.map(lambda x: x[:, -1], frames)
    if sizes != {_size(frames["obs"])}:
        return unchanged

    lags = {name: wrapper_specs.stack_lags(x.wrappers) for name, x in policies.items()}
    depth = 1 + max(int(x.max()) for x in lags.values())
    stacks = {"obs": stacking.stack(frames["obs"], episodes.step, np.arange(depth)[::-1])}
    if "new_obs" in frames:
        stacks["new_obs"] = jax.tree.map(_push, stacks["obs"], frames["new_obs"])
    back = np.argsort(episodes.order)
    views: dict[str, View] = {
        name: (_Pick(tuple((depth - 1 - x).ravel().tolist()), x.shape, _frame_layout(policy)),)
        for (name, x), policy in zip(lags.items(), policies.values(), strict=True)
    }
    return batch.replace(**jax.tree.map(lambda x: x[back], stacks)), views


def preprocessed(
    view: View, policy: MLPPolicy, preprocessor: Any, obs: Any, headers: Sequence[str]
) -> View:
    """`view`, and then any preprocessor. `obs` is the logged column, from those table `headers`."""
    like = see(view, jax.tree.map(lambda x: x[0], obs))
    function = Preprocess.create(preprocessor, policy.layout, like, headers)
    return (*view, function) if function else view


@dataclasses.dataclass(frozen=True)
class _Pick:
    """Takes the `places` of a logged stack, as a stack of `shape` with the arrays of `layout`."""

    places: tuple[int, ...]
    shape: tuple[int, ...]
    layout: Layout

    def __call__(self, observation: Any) -> Any:
        parts = {k: x[np.array(self.places)] for k, x in named_leaves(observation).items()}
        if len(parts) == 1 and parts.keys() != dict(self.layout).keys():
            (flat,) = (x.reshape(len(self.places), -1) for x in parts.values())
            ends = np.cumsum([math.prod(shape) for _, shape in self.layout])
            parts = dict(zip(dict(self.layout), jnp.split(flat, ends[:-1], 1), strict=True))
        return {name: x.reshape(*self.shape, *x.shape[1:]) for name, x in parts.items()}


def _push(stacks: np.ndarray, newest: np.ndarray) -> np.ndarray:
    return np.concatenate([stacks[:, 1:], newest[:, None]], axis=1)


def _is_stack(obs: Any, steps: np.ndarray) -> bool:
    """Whether each row of an episode holds the row before, moved along its first axis."""
    later = np.flatnonzero(steps)
    return bool(later.size) and all(
        x.ndim > 1 and np.array_equal(x[later, :-1], x[later - 1, 1:]) for x in jax.tree.leaves(obs)
    )


def _frame_layout(policy: MLPPolicy) -> Layout:
    axes = len(wrapper_specs.stack_shape(policy.wrappers))
    return tuple((name, shape[axes:]) for name, shape in policy.layout)


def _size_of(layout: Layout) -> int:
    return sum(math.prod(shape) for _, shape in layout)


def _size(obs: Any) -> int:
    return sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(obs))
