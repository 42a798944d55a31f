"""What every distribution has, and the product of several."""

import abc
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Action, AgentId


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
    """Over a dict of actions by agent, each drawn independently from that agent's in `parts`."""

    parts: dict[AgentId, Distribution]

    def log_prob(self, action: Action) -> jax.Array:
        return jnp.stack([x.log_prob(action[agent]) for agent, x in self.parts.items()]).sum()

    def sample(self, key: jax.Array) -> Action:
        keys = zip(sorted(self.parts), jax.random.split(key, len(self.parts)), strict=True)
        return {agent: self.parts[agent].sample(key) for agent, key in keys}

    def mode(self) -> Action:
        return {agent: part.mode() for agent, part in self.parts.items()}

    def entropy(self) -> jax.Array:
        return jnp.stack([part.entropy() for part in self.parts.values()]).sum()


def as_action(action: ArrayLike, shape: tuple[int, ...]) -> jax.Array:
    """`action` as an array of `shape`. Raises `ValueError` for a batch of them."""
    action = jnp.asarray(action)
    if action.shape != shape and not action.size == math.prod(shape) == 1:
        raise ValueError(
            f"The action has shape {action.shape}, but the distribution's have {shape}. "
            "`log_prob` takes one action; use `jax.vmap` for a batch."
        )
    return action.reshape(shape)
