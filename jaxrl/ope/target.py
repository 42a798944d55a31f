"""The distribution of actions that is evaluated, and expectations under it."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl._core.types import Action, Observation, PyTree
from jaxrl.distributions import Categorical, Distribution, Joint, Normal, SquashedNormal
from jaxrl.ope import recall
from jaxrl.ope.candidates import Deterministic, LoggedTarget
from jaxrl.policies import base
from jaxrl.policies.adapter import Adapter

NO_CHOICE = "has an action that is none of the policy's choices, which count from 0"


class TargetPolicy(Adapter):
    """`policy`, or its mode if `deterministic`, and a uniform action with the chance `epsilon`."""

    deterministic: bool = struct.field(pytree_node=False)
    epsilon: float | None

    def distribution(self, observation: Observation) -> Distribution:
        """At an observation or, for a policy with a memory, at a `Recalled` one."""
        return self.adjust(recall.distribution(self.policy, observation))

    def adjust(self, distribution: Distribution) -> Distribution:
        return _adjust(distribution, self.deterministic, self.epsilon)

    @property
    def logged(self) -> LoggedTarget | None:
        """`policy`, if only its column is to be read."""
        is_plain = not self.deterministic and self.epsilon is None
        return self.policy if isinstance(self.policy, LoggedTarget) and is_plain else None

    def log_prob(self, row: Mapping[str, PyTree]) -> jax.Array:
        """Of one row's action."""
        if self.logged is None:
            return self.distribution(row["obs"]).log_prob(row["actions"])
        value = row[self.logged.column].reshape(()).astype(float)
        return value if self.logged.log else jnp.log(value)

    def has_log_prob(self, observations: Observation) -> bool:
        """False if it is deterministic in a continuous action, which no logs ever repeat."""
        first = jax.vmap(functools.partial(base.first_distribution, self))
        found = () if self.logged else jax.eval_shape(first, observations)
        parts = jax.tree.leaves(found, lambda x: isinstance(x, Deterministic))
        return all(x.action.dtype.kind in "biu" for x in parts if isinstance(x, Deterministic))


def _adjust(distribution: Distribution, deterministic: bool, epsilon: float | None) -> Distribution:
    if isinstance(distribution, Joint):
        return Joint(distribution.map(lambda x: _adjust(x, deterministic, epsilon)))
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
        is_legal = jnp.broadcast_to(
            True if distribution.legal is None else distribution.legal, kept.shape
        )
        spread = jnp.log(epsilon / is_legal.sum(axis=-1, keepdims=True))
        logits = jnp.where(is_legal, jnp.logaddexp(jnp.where(is_legal, kept, 0), spread), -jnp.inf)
    return Categorical(logits)


def allows(distribution: Distribution, action: Action) -> jax.Array:
    """Whether a discrete action is among the choices, however unlikely. Any other is allowed."""
    if isinstance(distribution, Joint):
        return jnp.stack([allows(*pair) for pair in distribution.pairs(action)]).all()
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
