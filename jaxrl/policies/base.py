"""What every policy has."""

import abc
from typing import Self

import jax
from flax import struct

from jaxrl._core import trees
from jaxrl._core.types import Observation
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.distributions import Distribution


class Policy(trees.Base, abc.ABC):
    """A feed-forward policy. Its parameters are leaves.

    Attributes:
      wrappers: those of the environment that it was trained in, which jaxrl's learners set. They
        are saved with it, and the predictor and the commands apply them. `distribution` does not.
    """

    wrappers: Wrappers = struct.field(pytree_node=False, default=(), kw_only=True, repr=False)

    @abc.abstractmethod
    def distribution(self, observation: Observation) -> Distribution:
        """The distribution of actions, in the environment's units, for one observation."""

    def with_wrappers(self, wrappers: Wrappers) -> Self:
        return self if wrappers == self.wrappers else self.replace(wrappers=wrappers)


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
