"""The policy that made the logs, inferred from them by maximum likelihood."""

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl._core import quick_keys
from jaxrl._core.types import Observation, Params
from jaxrl.distributions import Categorical, Distribution, Normal, SquashedNormal
from jaxrl.ope import recall
from jaxrl.ope.candidates import Deterministic
from jaxrl.ope.features import NUM_CATEGORIES, Features
from jaxrl.ope.models import Metrics
from jaxrl.ope.networks import Network, NeuralModel, best, initialize, sample
from jaxrl.ope.target import TargetPolicy
from jaxrl.ope.transitions import Transitions
from jaxrl.policies import Policy

Fittable = Categorical | Normal | SquashedNormal
_HELD_OUT = 0.2


class FittedBehavior(NeuralModel, Policy, kw_only=True):
    """A policy that an estimator's `train` fits to the logged actions.

    It gives the same kind of distribution as the estimator's policy does, with the same bounds.
    """

    learning_rate: float = 3e-3

    def distribution(self, observation: Observation) -> Distribution:
        return self.trained_params().distribution(observation)

    def fit(
        self, logs: Transitions, policy: TargetPolicy, gamma: float, key: jax.Array
    ) -> tuple[Params, Metrics]:
        key = jax.random.fold_in(quick_keys.of(key), 1)  # unlike that of a Q model
        init_key, split_key, descent_key, sample_key = jax.random.split(key, 4)
        features, first = Features.of(logs.obs, logs.typical, with_ramps=True), logs.take(0).obs
        base, size = _base(recall.distribution(policy.policy, first), logs)
        network = Network(self.hidden_sizes, size)
        params = initialize(network, init_key, features.encode(first))
        start = _Actor(features, base, params, network)

        def loss(params: Params, rows: jax.Array, key: jax.Array | None = None) -> jax.Array:
            actor, chosen = start.replace(params=params), logs.take(rows)
            log_prob = jax.vmap(lambda obs, action: actor.distribution(obs).log_prob(action))
            return -log_prob(chosen.obs, chosen.actions).mean()

        # A policy that memorised the logs would call every action likely, and shrink every weight.
        is_held = jax.random.bernoulli(split_key, _HELD_OUT, logs.rewards.shape).at[0].set(False)
        history = self.descend(loss, params, optax.scale_by_adam(), ~is_held, descent_key)
        held = sample(sample_key, is_held, ~is_held)
        params, error = best(history, jax.lax.map(lambda params: loss(params, held), history))
        return start.replace(params=params), {"behavior_loss": error}


class _Actor(struct.PyTreeNode):
    """`base` is the distribution that an output of 0 stands for."""

    features: Features
    base: Fittable
    params: Params
    network: Network = struct.field(pytree_node=False)

    def distribution(self, observation: Observation) -> Distribution:
        output = jnp.asarray(self.network.apply(self.params, self.features.encode(observation)))
        if isinstance(self.base, Categorical):
            return Categorical(self.base.logits + output.reshape(self.base.logits.shape))
        shift, stretch = output.reshape(2, *self.base.loc.shape)
        loc, scale = self.base.loc, self.base.scale
        return self.base.replace(loc=loc + scale * shift, scale=scale * jnp.exp(stretch))


def can_fit(like: Distribution) -> bool:
    """Whether a `FittedBehavior` serves a policy that gives such a distribution."""
    is_choice = isinstance(like, Deterministic) and like.action.dtype.kind in "biu"
    return is_choice or isinstance(like, Fittable)


def _base(like: Distribution, logs: Transitions) -> tuple[Fittable, int]:
    """A distribution to start from, and how many parameters it has."""
    if isinstance(like, Categorical):
        return Categorical(jnp.zeros(jnp.shape(like.logits))), jnp.size(like.logits)
    if isinstance(like, Deterministic) and can_fit(like):  # which does not count the choices
        is_taken = jax.nn.one_hot(logs.actions, NUM_CATEGORIES).any(axis=0)
        return Categorical(jnp.where(is_taken, 0.0, -jnp.inf)), is_taken.size
    if not isinstance(like, Normal | SquashedNormal):
        raise TypeError(
            "FittedBehavior fits a Categorical, Normal or SquashedNormal, and the policy gives a "
            f"{type(like).__name__}. Pass a Policy of your own as `behavior`."
        )
    zeros = jnp.zeros_like(like.mode())
    if isinstance(like, SquashedNormal):
        return like.replace(loc=zeros, scale=zeros + 1), 2 * zeros.size
    actions = Features.of(logs.actions, logs.typical)
    loc, scale = actions.mean.reshape(zeros.shape), actions.deviation.reshape(zeros.shape)
    return Normal(loc, scale), 2 * zeros.size
