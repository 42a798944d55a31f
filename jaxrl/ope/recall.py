"""Rebuilds a recurrent policy's memory along the logs.

An observation together with the memory before it decides the action. So on such pairs, a recurrent
policy is one like any other.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl._core import trees
from jaxrl._core.types import Memory, Observation
from jaxrl.batch import SampleBatch
from jaxrl.distributions import Distribution
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.faults import Faults
from jaxrl.policies import Policy, base, recurrence

_LANES = 128  # episodes that are followed side by side
_NO_START = (
    "is its episode's first, and its t is not 0. A policy with a memory needs each episode from "
    "its start. If t only counts from 1, subtract 1, or leave t out of rows that are in order"
)


class Recalled(NamedTuple):
    """An observation, and what a recurrent policy remembered before it."""

    observation: Observation
    memory: Memory


def plain(seen: Observation) -> Observation:
    """Without any memory."""
    return seen.observation if isinstance(seen, Recalled) else seen


def step(policy: Policy, seen: Observation) -> tuple[Memory, Distribution]:
    """`policy.step`. One that has a memory raises unless `seen` is `Recalled`."""
    if isinstance(seen, Recalled):
        return base.step(policy, seen.memory, seen.observation)
    return None, policy.distribution(seen)


def distribution(policy: Policy, seen: Observation) -> Distribution:
    return step(policy, seen)[1]


def following(policy: Policy, seen: Observation, observation: Observation) -> Observation:
    """`observation`, as the policy has it after `seen`."""
    return Recalled(observation, step(policy, seen)[0]) if policy.has_memory else observation


def at_starts(policy: Policy, observations: Observation) -> Observation:
    """`observations` [rows], as the policy has them if each is an episode's first."""
    if not policy.has_memory:
        return observations
    count = len(jax.tree.leaves(observations)[0])
    return Recalled(observations, trees.repeat(trees.as_arrays(policy.initial_memory()), count))


def along(policy: Policy, observations: Observation, episodes: Episodes) -> Observation:
    """A batch's `observations` [rows], in its own order, as the policy has them."""
    if not policy.has_memory:
        return observations
    return Recalled(observations, _side_by_side(policy, observations, episodes))


def faults(batch: SampleBatch, episodes: Episodes) -> Faults:
    """The arranged rows before which no memory can be rebuilt."""
    if "t" not in batch:
        return {}
    return {_NO_START: (episodes.step == 0) & (episodes.arrange(batch["t"]) > 0)}


@jax.custom_jvp
def _side_by_side(policy: Policy, observations: Observation, episodes: Episodes) -> Memory:
    """Each lane goes through the episodes that start in its own share of the arranged rows."""
    size, initial = len(episodes.step), trees.as_arrays(policy.initial_memory())
    lanes = min(_LANES, size)
    marks = jnp.minimum(jnp.arange(1, lanes) * -(-size // lanes), size - 1)
    edges = jnp.concatenate([jnp.zeros(1, int), marks - episodes.step[marks], jnp.full(1, size)])

    def advance(count: jax.Array, carry: tuple[Memory, Memory]) -> tuple[Memory, Memory]:
        memory, found = carry
        places = jnp.minimum(edges[:-1] + count, size - 1)
        rows, is_first = episodes.order[places], episodes.step[places] == 0
        memory = jax.vmap(trees.select, (0, None, 0))(is_first, initial, memory)
        targets = jnp.where(edges[:-1] + count < edges[1:], rows, size)
        found = jax.tree.map(lambda x, y: x.at[targets].set(y, mode="drop"), found, memory)
        seen = jax.tree.map(lambda x: x[rows], observations)
        return jax.vmap(lambda *x: policy.step(*x)[0])(memory, seen), found

    start = trees.repeat(initial, lanes), trees.repeat(initial, size)
    return jax.lax.fori_loop(0, jnp.diff(edges).max(), advance, start)[1]


@_side_by_side.defjvp
def _derivative(primals: tuple[Policy, Observation, Episodes], tangents: Memory) -> Memory:
    """A row at a time, as reverse mode cannot go through a loop whose length is not static."""

    def in_turn(policy: Policy, observations: Observation) -> Memory:
        order, is_first = primals[2].order, primals[2].step == 0
        arranged = jax.tree.map(lambda x: x[order], observations)
        found = recurrence.memories(policy, policy.initial_memory(), arranged, is_first)
        return jax.tree.map(lambda x: jnp.zeros_like(x).at[order].set(x), found)

    return jax.jvp(in_turn, primals[:2], tangents[:2])
