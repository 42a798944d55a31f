"""Linen modules that serve as actors and critics. Each gives features, and jaxrl adds the head."""

import jax
import jax.numpy as jnp
from flax import linen

from jaxrl._core import messages
from jaxrl._core.types import PyTree

__all__ = ["GRU", "MLP", "NormalizedMLP"]

NORM_EPSILON = 1e-6
_ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu}


class MLP(linen.Module):
    """Dense layers on every number of its arguments, which may be any pytrees.

    Attributes:
      hidden_sizes: the layers' widths. The last layer's activations are the features.
      activation: "tanh" or "relu".
    """

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: str = "tanh"

    def __post_init__(self) -> None:
        self.hidden_sizes = tuple(self.hidden_sizes)
        super().__post_init__()

    @linen.compact
    def __call__(self, *inputs: PyTree) -> jax.Array:
        if self.activation not in _ACTIVATIONS:
            raise ValueError(messages.unknown("activation", self.activation, _ACTIVATIONS))
        x = ravel(inputs)
        for number, size in enumerate(self.hidden_sizes):
            x = _ACTIVATIONS[self.activation](self._layer(number, size, x))
        return x

    @linen.nowrap
    def _layer(self, number: int, size: int, x: jax.Array) -> jax.Array:
        return dense(size, f"hidden_{number}")(x)


class NormalizedMLP(MLP):
    """An `MLP` that scales each layer's outputs to a root mean square of 1, before the activation.

    Its features are bounded, which keeps a critic that learns from its own values from diverging.
    """

    @linen.nowrap
    def _layer(self, number: int, size: int, x: jax.Array) -> jax.Array:
        # Without biases in the first layer, the length of the input would be lost.
        x = dense(size, f"hidden_{number}", bias=0.0 if number else 0.5)(x)
        return x * jax.lax.rsqrt(jnp.mean(x**2) + NORM_EPSILON)


class GRU(linen.Module):
    """A dense layer, and a gated recurrent unit (Cho et al., 2014) with `size` numbers of memory.

    The features are the new memory beside the dense layer's, so that a reflex need not pass
    through the gates.
    """

    size: int = 64

    def initial_memory(self) -> jax.Array:
        """[size]: zeros."""
        return jnp.zeros(self.size)

    @linen.compact
    def __call__(self, memory: jax.Array, observation: PyTree) -> tuple[jax.Array, jax.Array]:
        x = jnp.tanh(dense(self.size, "encoder")(ravel(observation)))
        seen = jnp.split(dense(3 * self.size, "from_input")(x), 3)
        kept = jnp.split(dense(3 * self.size, "from_memory")(memory), 3)
        # Units start out remembering for 1 to 50 steps (Tallec and Ollivier, 2018).
        reset = jax.nn.sigmoid(seen[0] + kept[0])
        keep = jax.nn.sigmoid(seen[1] + kept[1] + jnp.linspace(-2, 4, self.size))
        memory = keep * memory + (1 - keep) * jnp.tanh(seen[2] + reset * kept[2])
        return memory, jnp.concatenate([memory, x])


def dense(size: int, name: str, gain: float = 1.0, bias: float = 0.0) -> linen.Dense:
    """A layer whose outputs start out about `gain` times its inputs, with biases about `bias`."""
    return linen.Dense(
        size,
        kernel_init=linen.initializers.variance_scaling(gain**2, "fan_in", "normal"),
        bias_init=linen.initializers.normal(bias) if bias else linen.initializers.zeros,
        param_dtype=jnp.result_type(float),
        name=name,
    )


def ravel(tree: PyTree) -> jax.Array:
    return jnp.concatenate([jnp.ravel(x) for x in jax.tree.leaves(tree)], dtype=float)
