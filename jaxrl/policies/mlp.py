"""The policy that jaxrl's learners train: a dense network."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from flax import linen, struct

from jaxrl._core import messages
from jaxrl._core.types import Observation, Params, Spec
from jaxrl.distributions import Categorical, Distribution, Normal, SquashedNormal
from jaxrl.policies.base import Policy
from jaxrl.policies.layout import Layout, flatten, named_leaves
from jaxrl.policies.normalizer import Normalizer
from jaxrl.spaces.bounds import bounds_of

_LOG_SCALES = -5.0, 2.0  # the range of an adaptive spread
_ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu}


class MLP(linen.Module):
    hidden_sizes: tuple[int, ...]
    output_size: int
    output_gain: float = 1.0
    activation: str = "tanh"

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def layer(name: str, size: int, gain: float) -> linen.Dense:
            init = linen.initializers.variance_scaling(gain**2, "fan_in", "normal")
            return linen.Dense(size, kernel_init=init, param_dtype=x.dtype, name=name)

        if self.activation not in _ACTIVATIONS:
            raise ValueError(messages.unknown("activation", self.activation, _ACTIVATIONS))
        for number, size in enumerate(self.hidden_sizes):
            x = _ACTIVATIONS[self.activation](layer(f"hidden_{number}", size, 1.0)(x))
        return layer("output", self.output_size, self.output_gain)(x)


class MLPPolicy(Policy):
    """A dense network on normalised observations.

    It gives a `SquashedNormal` within the action bounds or, if any is infinite, a `Normal`.
    For discrete actions it gives a `Categorical`.

    Attributes:
      params: the network's weights.
      log_scale: the log of the normal's standard deviation, with the action's shape. For
        discrete actions it is not used.
      normalizer: the moments of the flattened observations seen in training.
      bounds: `(low, high)`, each with the action's shape, or None.
      activation: "tanh" or "relu".
      adaptive_scale: whether the network adds to `log_scale`, which then depends on what it sees.
      num_choices: for each coordinate of a discrete action, or None.
    """

    params: Params
    log_scale: jax.Array
    normalizer: Normalizer
    bounds: tuple[jax.Array, jax.Array] | None
    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False)
    layout: Layout = struct.field(pytree_node=False)
    activation: str = struct.field(pytree_node=False, default="tanh", kw_only=True)
    adaptive_scale: bool = struct.field(pytree_node=False, default=False, kw_only=True)
    num_choices: int | None = struct.field(pytree_node=False, default=None, kw_only=True)

    @classmethod
    def create(
        cls,
        observation_spec: Spec,
        action_spec: specs.Array,
        key: jax.Array,
        hidden_sizes: Sequence[int] = (64, 64),
        *,
        activation: str = "tanh",
        adaptive_scale: bool = False,
    ) -> Self:
        """An untrained policy, whose actions are spread about the middle of their range.

        The specs are the environment's, and the action must be one array. `key` draws the weights.
        """
        if not isinstance(action_spec, specs.Array):
            raise ValueError(f"MLPPolicy needs one array of actions, not {action_spec}.")
        is_continuous = jnp.issubdtype(action_spec.dtype, jnp.floating)
        layout = tuple((name, spec.shape) for name, spec in named_leaves(observation_spec).items())
        size = sum(math.prod(shape) for _, shape in layout)
        policy = cls(
            params=None,
            log_scale=jnp.zeros(action_spec.shape),
            normalizer=Normalizer.create((size,)),
            bounds=_bounds(action_spec) if is_continuous else None,
            hidden_sizes=tuple(hidden_sizes),
            layout=layout,
            activation=activation,
            adaptive_scale=adaptive_scale,
            num_choices=None if is_continuous else _num_choices(action_spec),
        )
        return policy.replace(params=policy.actor_network().init(key, jnp.zeros(size))["params"])

    def distribution(self, observation: Observation) -> Distribution:
        raw = self.raw_distribution(network_input(self, observation))
        return raw if self.bounds is None else SquashedNormal(raw.loc, raw.scale, *self.bounds)

    def raw_distribution(self, features: jax.Array) -> Any:
        """A `Categorical`, or the `Normal` that the bounds are yet to be applied to."""
        output: Any = self.actor_network().apply({"params": self.params}, features)
        shape = self.log_scale.shape
        if self.num_choices:
            return Categorical(output.reshape(*shape, self.num_choices))
        if not self.adaptive_scale:
            return Normal(output.reshape(shape), jnp.exp(self.log_scale))
        (loc, change), (low, high) = output.reshape(2, *shape), _LOG_SCALES
        share = jax.nn.sigmoid(self.log_scale + change + math.log(-low / high))  # 0 gives 0
        return Normal(loc, jnp.exp(low + (high - low) * share))

    def actor_network(self) -> MLP:
        size = self.log_scale.size * (self.num_choices or 1 + self.adaptive_scale)
        return MLP(self.hidden_sizes, size, output_gain=0.01, activation=self.activation)


def critic_network(policy: MLPPolicy) -> MLP:
    """With the policy's hidden layers, and one output."""
    return MLP(policy.hidden_sizes, 1, activation=policy.activation)


def network_input(policy: MLPPolicy, observation: Observation) -> jax.Array:
    return policy.normalizer.standardize(flatten(policy.layout, observation))


def _num_choices(spec: specs.Array) -> int:
    low, high = bounds_of(spec)
    if not isinstance(spec, specs.BoundedArray) or np.any(low != 0) or np.any(high != high.max()):
        raise ValueError(f"Discrete actions must all run from 0 to one maximum, unlike {spec}.")
    return int(high.max()) + 1


def _bounds(spec: specs.Array) -> tuple[jax.Array, jax.Array] | None:
    low, high = bounds_of(spec)
    if np.any(low == high):
        raise ValueError(f"An action's bounds must differ, but they are {low} and {high}.")
    if not np.isfinite([low, high]).all():
        return None
    return jnp.asarray(low, float), jnp.asarray(high, float)
