"""What every policy has."""

import abc
from typing import Self

import jax
from flax import struct

from jaxrl._core import trees
from jaxrl._core.types import Memory, Observation
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.distributions import Distribution


class Policy(trees.Base, abc.ABC):
    """A policy, whose parameters are leaves.

    A subclass writes `distribution` or, if it has a memory, `initial_memory` and `step`.

    Attributes:
      wrappers: those of the environment that it was trained in, which jaxrl's learners set. They
        are saved with it, and the predictor and the commands apply them. `distribution` does not.
    """

    wrappers: Wrappers = struct.field(pytree_node=False, default=(), kw_only=True, repr=False)

    def distribution(self, observation: Observation) -> Distribution:
        """The distribution of actions, in the environment's units, for one observation."""
        if not self.has_memory:
            raise TypeError(
                f"{type(self).__name__} needs distribution, or initial_memory and step."
            )
        raise TypeError(
            "The policy has a memory, so one observation does not decide its action. Call "
            "`memory, distribution = policy.step(memory, observation)`, and start each episode "
            "with `policy.initial_memory()`."
        )

    def initial_memory(self) -> Memory:
        """What it remembers at the start of an episode: a pytree of arrays, or by default None."""
        return None

    def step(self, memory: Memory, observation: Observation) -> tuple[Memory, Distribution]:
        """The memory after one observation, and the distribution of the action there."""
        return memory, self.distribution(observation)

    @property
    def has_memory(self) -> bool:
        """Whether its action may depend on the episode's earlier observations."""
        return bool(jax.tree.leaves(self.initial_memory()))

    def with_wrappers(self, wrappers: Wrappers) -> Self:
        return self if wrappers == self.wrappers else self.replace(wrappers=wrappers)


def step(policy: Policy, memory: Memory, observation: Observation) -> tuple[Memory, Distribution]:
    """`policy.step`, or without a memory `distribution`, which a subclass may have overridden."""
    if not policy.has_memory:
        return memory, policy.distribution(observation)
    return policy.step(memory, observation)


def first_distribution(policy: Policy, observation: Observation) -> Distribution:
    """That at the start of an episode."""
    return step(policy, policy.initial_memory(), observation)[1]


def wrappers_of(policy: Policy) -> Wrappers:
    """A policy's wrappers or, if it has none, those of the policies that it is made of."""
    if policy.wrappers:
        return policy.wrappers
    parts = jax.tree.leaves(policy, lambda x: x is not policy and isinstance(x, Policy))
    found = {wrappers_of(x) for x in parts if isinstance(x, Policy)} - {()}
    if len(found) > 1:
        raise ValueError(
            f"The policies within this {type(policy).__name__} were trained with different "
            "wrappers. Say which it has, with `policy.replace(wrappers=env.wrappers)`."
        )
    return found.pop() if found else ()
