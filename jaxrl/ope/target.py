"""The distribution of actions that is evaluated, and expectations under it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core.types import Action, Observation
from jaxrl.distributions import Categorical, Distribution, Joint, Normal, SquashedNormal
from jaxrl.policies import Policy

NO_CHOICE = "has an action that is none of the policy's choices, which count from 0"


class TargetPolicy(Policy):
    """`policy`, or its mode if `deterministic`, and a uniform action with the chance `epsilon`."""

    policy: Policy
    deterministic: bool = struct.field(pytree_node=False)
    epsilon: float | None

    def distribution(self, observation: Observation) -> Distribution:
        return _adjust(self.policy.distribution(observation), self.deterministic, self.epsilon)


class Deterministic(Distribution):
    """One action, always. It has no density to compare with a logged one."""

    action: jax.Array

    def log_prob(self, action: ArrayLike) -> jax.Array:
        raise ValueError(
            "A deterministic policy never repeats a logged continuous action, so it has no "
            "importance weights. Use DirectMethod or ModelBased, or evaluate it with some noise."
        )

    def sample(self, key: jax.Array) -> jax.Array:
        return self.action

    def mode(self) -> jax.Array:
        return self.action

    def entropy(self) -> jax.Array:
        return jnp.array(-jnp.inf)


def _adjust(distribution: Distribution, deterministic: bool, epsilon: float | None) -> Distribution:
    if isinstance(distribution, Joint):
        return Joint({k: _adjust(x, deterministic, epsilon) for k, x in distribution.parts.items()})
    if not isinstance(distribution, Categorical):
        if epsilon is not None:
            raise ValueError(
                "epsilon_greedy needs discrete actions, and the policy gives a "
                f"{type(distribution).__name__}."
            )
        return Deterministic(distribution.mode()) if deterministic else distribution
    logits = jnp.asarray(distribution.logits, float)
    choices = logits.shape[-1]
    if deterministic:
        greedy = jnp.log(jax.nn.one_hot(distribution.mode(), choices))
        logits = jnp.where(jnp.isnan(logits), logits, greedy)
    if epsilon is not None:
        kept = jax.nn.log_softmax(logits) + jnp.log1p(-epsilon)
        logits = jnp.logaddexp(kept, jnp.log(epsilon / choices))
    return Categorical(logits)


def allows(distribution: Distribution, action: Action) -> jax.Array:
    """Whether a discrete action is among the choices, however unlikely. Any other is allowed."""
    if isinstance(distribution, Joint):
        return jnp.stack([allows(x, action[k]) for k, x in distribution.parts.items()]).all()
    if not isinstance(distribution, Categorical):
        return jnp.array(True)
    return jnp.isfinite(Categorical(jnp.zeros(jnp.shape(distribution.logits))).log_prob(action))


def expectation(
    distribution: Distribution,
    function: Callable[[jax.Array], jax.Array],
    key: jax.Array,
    num_samples: int,
) -> jax.Array:
    """The mean of `function(action)`: exact for a single choice, and otherwise unbiased."""
    match distribution:
        case Deterministic():
            return function(distribution.action)
        case Categorical() if jnp.ndim(distribution.logits) == 1:
            choices = jnp.arange(len(distribution.logits))
            return distribution.expectation(jax.vmap(function)(choices))
        case Normal() | SquashedNormal() if num_samples > 1:
            # In mirrored pairs, which cancels the part of the function that is linear in the noise.
            keys = jax.random.split(key, -(-num_samples // 2))
            mirrored = distribution.replace(scale=-jnp.asarray(distribution.scale))
            actions = jnp.concatenate([jax.vmap(x.sample)(keys) for x in (distribution, mirrored)])
        case _:
            actions = jax.vmap(distribution.sample)(jax.random.split(key, num_samples))
    return jax.vmap(function)(actions).mean()
