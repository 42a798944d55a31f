"""Gives each policy the logged observations as it saw them in training: stacked, preprocessed."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl._core.types import Observation, PyTree, Spec
from jaxrl.batch import SampleBatch
from jaxrl.control import wrapper_specs
from jaxrl.multi_agent import JointPolicy
from jaxrl.ope.comparison import alignment
from jaxrl.ope.episodes import Episodes
from jaxrl.policies import NetworkPolicy, Policy, fit
from jaxrl.policies.adapter import Adapter
from jaxrl.policies.layout import Layout, named_leaves
from jaxrl.serving import stacking
from jaxrl.serving.preprocessing import Preprocess


class Stack(NamedTuple):
    """The `places` in a logged stack that make one of `shape`, with the arrays of `layout`."""

    places: tuple[int, ...]
    shape: tuple[int, ...]
    layout: Layout


class _Adapted(Adapter):
    """A network, on observations as the logs hold them: by its names, or as one vector."""

    policy: NetworkPolicy
    stack: Stack | None = struct.field(pytree_node=False)
    preprocess: Preprocess | None = struct.field(pytree_node=False, default=None)

    def observe(self, logged: Observation) -> Observation:
        if stack := self.stack:
            frames = jax.tree.map(lambda x: x[np.array(stack.places)], logged)
            frames = jax.vmap(lambda x: _as(stack.layout, x))(frames)
            logged = jax.tree.map(lambda x: x.reshape(*stack.shape, *x.shape[1:]), frames)
        return self.preprocess(logged) if self.preprocess else logged

    def convert(self, observation: Observation) -> Observation:
        return _as(self.policy.layout, self.observe(observation))


def adapt(
    name: str,
    policy: Policy,
    row: Mapping[str, Spec],
    stack: Stack | None,
    preprocessor: object,
    headers: Sequence[str],
    note: Callable[[str], None],
) -> Policy:
    """`policy`, for logs with rows of the shapes `row`. Raises `ValueError` unless it fits them."""
    if isinstance(policy, JointPolicy):
        members = {}
        for agent, id_ in policy.mapping:
            own = {x: row[x][agent] for x in ("obs", "actions")}
            member = f"{name} ({agent})", policy.policies[id_]
            members[id_] = adapt(*member, own, None, preprocessor, (), note)
        return policy.replace(policies=members)
    misfit, seen = f"The policy {name!r} does not fit the logs.", row["obs"]
    if not isinstance(policy, NetworkPolicy):
        fit.check(policy, seen, row["actions"], misfit)
        return policy
    stacked = jax.eval_shape(lambda x: _Adapted(policy, stack).observe(x), seen)
    headers = [headers] if isinstance(headers, str) else headers
    preprocess = Preprocess.create(preprocessor, policy.layout, stacked, headers)
    seen = jax.eval_shape(preprocess, stacked) if preprocess else stacked
    fit.check(policy, jax.eval_shape(lambda x: _as(policy.layout, x), seen), row["actions"], misfit)
    if len(named_leaves(seen)) < len(policy.layout):
        sizes = ", ".join(f"{part} ({math.prod(shape)})" for part, shape in policy.layout)
        note(f"Each logged observation is one vector, which was read as {sizes}.")
    return _Adapted(policy, stack, preprocess)


def restack(
    batch: SampleBatch, episodes: Episodes, given: Mapping[str, Policy]
) -> tuple[SampleBatch, dict[str, Stack]]:
    """Logs whose observations go back as far as any policy's stack, and each one's part of that.

    Logs that every policy can read already, or that no stacking would help, are left as they are.
    """
    policies = {name: x for name, x in given.items() if isinstance(x, NetworkPolicy)}
    if len(policies) < len(given):
        for name, policy in given.items():
            _check_stacks(name, policy, batch["obs"], episodes)
        return batch, {}
    if all(x.view.size == _size(_seen(x, batch["obs"])) for x in policies.values()):
        return batch, {}
    sizes = {k: sum(math.prod(shape) for _, shape in _frame_layout(x)) for k, x in policies.items()}
    names = [name for name in ("obs", "new_obs") if name in batch]
    frames = jax.tree.map(lambda x: np.asarray(x)[episodes.order], {x: batch[x] for x in names})

    def excess() -> set[int]:
        return {_size(_seen(x, frames["obs"])) - sizes[name] for name, x in policies.items()}

    while min(excess()) > 0 and _is_stack(frames["obs"], episodes.step):
        frames = jax.tree.map(lambda x: x[:, -1], frames)
    if excess() != {0}:
        return batch, {}

    lags = {name: wrapper_specs.stack_lags(x.wrappers) for name, x in policies.items()}
    depth = 1 + max(int(x.max()) for x in lags.values())
    ages = np.arange(depth)[::-1]
    stacks = {"obs": stacking.stack(frames["obs"], np.asarray(episodes.step), ages)}
    if "new_obs" in frames:
        stacks["new_obs"] = jax.tree.map(_push, stacks["obs"], frames["new_obs"])
    back = np.argsort(episodes.order)
    parts = {
        name: Stack(tuple((depth - 1 - x).ravel().tolist()), x.shape, _frame_layout(policies[name]))
        for name, x in lags.items()
    }
    return batch.replace(**jax.tree.map(lambda x: x[back], stacks)), parts


def _check_stacks(name: str, policy: Policy, obs: Observation, episodes: Episodes) -> None:
    """Only a `NetworkPolicy` tells the shapes that it takes. Any other needs its stacks logged."""
    shape = wrapper_specs.stack_shape(policy.wrappers)
    if not shape or all(isinstance(x, NetworkPolicy) for x in alignment.members(policy)):
        return
    obs = jax.tree.map(lambda x: np.asarray(x)[episodes.order], obs)
    has_shape = all(x.shape[1 : 1 + len(shape)] == shape for x in jax.tree.leaves(obs))
    cannot_tell = not episodes.step.any() or wrapper_specs.action_repeat(policy.wrappers) > 1
    if not has_shape or not (cannot_tell or _is_stack(obs, episodes.step)):
        raise ValueError(
            f"The policy {name!r} takes stacks of {shape} observations, and the logs hold none. "
            "Only if every policy is a NetworkPolicy can they be made from single observations."
        )


def _as(layout: Layout, observation: Observation) -> Observation:
    """The arrays of `layout`, if the observation has their sizes or is one vector of them all."""
    parts, sizes = named_leaves(observation), {name: math.prod(shape) for name, shape in layout}
    if [x.size for x in parts.values()] == [sum(sizes.values())]:
        pieces = jnp.split(jnp.ravel(*parts.values()), np.cumsum(list(sizes.values()))[:-1])
        parts = dict(zip(sizes, pieces, strict=True))
    if not {name: x.size for name, x in parts.items()}.items() >= sizes.items():
        return observation
    return parts | {name: parts[name].reshape(shape) for name, shape in layout}


def _push(stacks: np.ndarray, newest: np.ndarray) -> np.ndarray:
    return np.concatenate([stacks[:, 1:], newest[:, None]], axis=1)


def _is_stack(obs: PyTree, steps: jax.Array) -> bool:
    """Whether each row of an episode holds the row before, moved along its first axis."""
    later = np.flatnonzero(steps)
    return bool(later.size) and all(
        x.ndim > 1 and np.array_equal(x[later, :-1], x[later - 1, 1:]) for x in jax.tree.leaves(obs)
    )


def _frame_layout(policy: NetworkPolicy) -> Layout:
    axes = len(wrapper_specs.stack_shape(policy.wrappers))
    return tuple((name, shape[axes:]) for name, shape in policy.layout)


def _seen(policy: NetworkPolicy, obs: Observation) -> Observation:
    return policy.view.arrays(obs) or obs


def _size(obs: PyTree) -> int:
    return sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(obs))
