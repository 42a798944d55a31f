"""Policies: functions from one observation to a distribution over actions."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from flax import linen, struct

from jaxrl import trees
from jaxrl.distributions import Distribution, Normal, SquashedNormal
from jaxrl.normalizer import Normalizer
from jaxrl.spaces.bounds import bounds_of

_FEATURE_LIMIT = 10.0  # standard deviations

Layout = tuple[tuple[str, tuple[int, ...]], ...]
"""The name and shape of each array in an observation, in the order of the network's inputs."""


class Policy(trees.Base, abc.ABC):
    """A feed-forward policy. Its parameters are leaves."""

    @abc.abstractmethod
    def distribution(self, observation: Any) -> Distribution:
        """The distribution of actions, in the environment's units, for one observation."""


class MLP(linen.Module):
    hidden_sizes: tuple[int, ...]
    output_size: int
    output_gain: float = 1.0

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def layer(name: str, size: int, gain: float) -> linen.Dense:
            init = linen.initializers.variance_scaling(gain**2, "fan_in", "normal")
            return linen.Dense(size, kernel_init=init, param_dtype=x.dtype, name=name)

        for number, size in enumerate(self.hidden_sizes):
            x = jnp.tanh(layer(f"hidden_{number}", size, 1.0)(x))
        return layer("output", self.output_size, self.output_gain)(x)


class MLPPolicy(Policy):
    """A tanh network on normalised observations, with a learned spread that ignores them.

    It gives a `SquashedNormal` within the action bounds or, if any is infinite, a `Normal`.

    Attributes:
      params: the network's weights.
      log_scale: the log of the normal's standard deviation, with the action's shape.
      normalizer: the moments of the flattened observations seen in training.
      bounds: `(low, high)`, each with the action's shape, or None.
    """

    params: Any
    log_scale: jax.Array
    normalizer: Normalizer
    bounds: tuple[jax.Array, jax.Array] | None
    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False)
    layout: Layout = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        observation_spec: Any,
        action_spec: specs.Array,
        key: jax.Array,
        hidden_sizes: Sequence[int] = (64, 64),
    ) -> Self:
        """An untrained policy, whose actions are spread about the middle of their range."""
        is_array = isinstance(action_spec, specs.Array)
        if not is_array or not jnp.issubdtype(action_spec.dtype, jnp.floating):
            raise ValueError(f"MLPPolicy needs one array of continuous actions, not {action_spec}.")
        layout = tuple((name, spec.shape) for name, spec in named_leaves(observation_spec).items())
        size, shape = sum(math.prod(shape) for _, shape in layout), action_spec.shape
        network = MLP(tuple(hidden_sizes), math.prod(shape), output_gain=0.01)
        return cls(
            params=network.init(key, jnp.zeros(size))["params"],
            log_scale=jnp.zeros(shape),
            normalizer=Normalizer.create((size,)),
            bounds=_bounds(action_spec),
            hidden_sizes=tuple(hidden_sizes),
            layout=layout,
        )

    def distribution(self, observation: Any) -> Distribution:
        network = MLP(self.hidden_sizes, self.log_scale.size)
        output: Any = network.apply({"params": self.params}, network_input(self, observation))
        loc, scale = output.reshape(self.log_scale.shape), jnp.exp(self.log_scale)
        return (
            Normal(loc, scale) if self.bounds is None else SquashedNormal(loc, scale, *self.bounds)
        )


def network_input(policy: MLPPolicy, observation: Any) -> jax.Array:
    features = policy.normalizer.normalize(flatten(policy.layout, observation))
    return jnp.clip(features, -_FEATURE_LIMIT, _FEATURE_LIMIT)


def flatten(layout: Layout, observation: Any) -> jax.Array:
    """One observation as a vector. Arrays are matched by name, so their order does not matter."""
    parts = named_leaves(observation)
    shapes = {name: jnp.shape(part) for name, part in parts.items()}
    if shapes != dict(layout):
        raise ValueError(
            f"The policy takes one observation with the shapes {dict(layout)}, but got {shapes}."
        )
    return jnp.concatenate([jnp.ravel(parts[name]) for name, _ in layout], dtype=float)


def named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def _bounds(spec: specs.Array) -> tuple[jax.Array, jax.Array] | None:
    low, high = bounds_of(spec)
    if np.any(low == high):
        raise ValueError(f"An action's bounds must differ, but they are {low} and {high}.")
    if not np.isfinite([low, high]).all():
        return None
    return jnp.asarray(low, float), jnp.asarray(high, float)
