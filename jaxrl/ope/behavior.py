"""The policy that made the logs, inferred from them by maximum likelihood."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.distributions import Categorical, Distribution, Normal, SquashedNormal
from jaxrl.ope.features import Features
from jaxrl.ope.learning import Learner, Metrics, Network, best, sample
from jaxrl.ope.transitions import Transitions
from jaxrl.policies import Policy

_HELD_OUT = 0.2


class FittedBehavior(Learner, Policy, kw_only=True):
    """A policy that an estimator's `train` fits to the logged actions.

    It gives the same kind of distribution as the estimator's policy does, with the same bounds.
    """

    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False, default=(64, 64))
    num_updates: int = struct.field(pytree_node=False, default=4000)
    learning_rate: float = 3e-3

    def distribution(self, observation: Any) -> Distribution:
        return self._trained().distribution(observation)


class _Fit(struct.PyTreeNode):
    """`base` is the distribution that an output of 0 stands for."""

    features: Features
    base: Any
    params: Any
    network: Network = struct.field(pytree_node=False)

    def distribution(self, observation: Any) -> Distribution:
        output: Any = self.network.apply(self.params, self.features.encode(observation))
        if isinstance(self.base, Categorical):
            return Categorical(output.reshape(self.base.logits.shape))
        shift, stretch = output.reshape(2, *self.base.loc.shape)
        loc, scale = self.base.loc, self.base.scale
        return self.base.replace(loc=loc + scale * shift, scale=scale * jnp.exp(stretch))


def fit(
    model: FittedBehavior, logs: Transitions, like: Distribution, key: jax.Array
) -> tuple[_Fit, Metrics]:
    """A policy that gives distributions of the kind and shape of `like`."""
    init_key, split_key, descent_key, sample_key = jax.random.split(key, 4)
    features, (base, size) = Features.of(logs.obs, logs.typical), _base(like, logs)
    network = Network(model.hidden_sizes, size)
    params = network.init(init_key, features.encode(logs.take(0).obs))
    start = _Fit(features, base, params, network)

    def loss(params: Any, rows: jax.Array, key: jax.Array | None = None) -> jax.Array:
        policy, chosen = start.replace(params=params), logs.take(rows)
        log_prob = jax.vmap(lambda obs, action: policy.distribution(obs).log_prob(action))
        return -log_prob(chosen.obs, chosen.actions).mean()

    # A policy that memorised the logs would call every action likely, and shrink every weight.
    is_held = jax.random.bernoulli(split_key, _HELD_OUT, logs.rewards.shape).at[0].set(False)
    history = model._descend(
        loss, params, optax.adam(model._annealed_rate()), ~is_held, descent_key
    )
    held = sample(sample_key, is_held, ~is_held)
    params, error = best(history, lambda params: loss(params, held))
    return start.replace(params=params), {"behavior_loss": error}


def _base(like: Distribution, logs: Transitions) -> tuple[Distribution, int]:
    """A distribution to start from, and how many parameters it has."""
    if isinstance(like, Categorical):
        return Categorical(jnp.zeros(jnp.shape(like.logits))), jnp.size(like.logits)
    if not isinstance(like, Normal | SquashedNormal):
        raise TypeError(
            "FittedBehavior fits a Categorical, Normal or SquashedNormal, and the policy gives a "
            f"{type(like).__name__}. Pass a Policy of your own as `behavior`."
        )
    zeros = jnp.zeros_like(like.mode())
    if isinstance(like, SquashedNormal):
        return like.replace(loc=zeros, scale=zeros + 1), 2 * zeros.size
    actions = Features.of(logs.actions, logs.typical)
    return Normal(
        *(x.reshape(zeros.shape) for x in (actions.mean, actions.deviation))
    ), 2 * zeros.size
