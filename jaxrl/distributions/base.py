"""What every distribution has, and the product of several."""

import abc
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Action, KeyPath, PyTree


class Distribution(trees.Base, abc.ABC):
    """A distribution over one action, as a pytree. Use `jax.vmap` for a batch."""

    @abc.abstractmethod
    def log_prob(self, action: ArrayLike) -> jax.Array:
        """A scalar: the log of the probability, or of the density, of the whole `action`."""

    @abc.abstractmethod
    def sample(self, key: jax.Array) -> jax.Array:
        """One random action."""

    @abc.abstractmethod
    def mode(self) -> jax.Array:
        """The action to take when not exploring."""

    @abc.abstractmethod
    def entropy(self) -> jax.Array:
        """A scalar: the entropy of the whole action, in nats."""


class Joint(Distribution):
    """Over an action of several parts, or those of several agents, each drawn independently.

    Attributes:
      parts: distributions, in the dicts and tuples that the action has.
    """

    parts: PyTree

    def log_prob(self, action: Action) -> jax.Array:
        return jnp.stack([x.log_prob(own) for x, own in self.pairs(action)]).sum()

    def sample(self, key: jax.Array) -> Action:
        parts, structure = jax.tree.flatten(self.parts, _is_distribution)
        keys = jax.random.split(key, len(parts))
        return jax.tree.unflatten(
            structure, (x.sample(y) for x, y in zip(parts, keys, strict=True))
        )

    def mode(self) -> Action:
        return self.map(lambda part: part.mode())

    def entropy(self) -> jax.Array:
        return jnp.stack(jax.tree.leaves(self.map(lambda part: part.entropy()))).sum()

    def map(self, function: Callable[[Distribution], PyTree]) -> PyTree:
        """`function` of each part, in the action's structure."""
        return jax.tree.map(function, self.parts, is_leaf=_is_distribution)

    def pairs(self, action: Action) -> list[tuple[Distribution, Action]]:
        """Each part, with its own of `action`. They match by name, as logs hold only dicts."""
        pairs = []
        for path, part in jax.tree.leaves_with_path(self.parts, _is_distribution):
            own = action
            for key in path:
                children = jax.tree.leaves_with_path(own, lambda x, own=own: x is not own)
                if (own := {_name(k): x for k, x in children}.get(_name((key,)))) is None:
                    raise ValueError(f"The action lacks the part {_name(path)!r}.")
            pairs.append((part, own))
        return pairs


def named_parts(distribution: Distribution) -> dict[str, Distribution]:
    """Those of a `Joint`, by their paths, or else the whole under the name ""."""
    parts = distribution.parts if isinstance(distribution, Joint) else distribution
    return {_name(k): x for k, x in jax.tree.leaves_with_path(parts, _is_distribution)}


def _is_distribution(node: PyTree) -> bool:
    return isinstance(node, Distribution)


def _name(path: KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def as_action(action: ArrayLike, shape: tuple[int, ...]) -> jax.Array:
    """`action` as an array of `shape`. Raises `ValueError` for a batch of them."""
    action = jnp.asarray(action)
    if action.shape != shape and not action.size == math.prod(shape) == 1:
        raise ValueError(
            f"The action has shape {action.shape}, but the distribution's have {shape}. "
            "`log_prob` takes one action; use `jax.vmap` for a batch."
        )
    return action.reshape(shape)
