"""Linen modules that serve as actors and critics. Each gives features, and jaxrl adds the head."""

import itertools

import jax
import jax.numpy as jnp
from flax import linen

from jaxrl._core import messages
from jaxrl._core.types import PyTree

__all__ = ["CNN", "GRU", "MLP", "NormalizedMLP"]

NORM_EPSILON = 1e-6
_MOTION_GAIN = 4  # little of an image changes in one step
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


class CNN(linen.Module):
    """Convolutions on each image among its arguments, and dense layers on those and all the rest.

    An image is uint8 [..., height, width, channels]. Of a stack, it sees the newest frame and the
    changes from each frame to the next, as further channels.

    Attributes:
      layers: the channels, the side of the kernel and the stride of each convolution.
      hidden_sizes: those of the `NormalizedMLP` that follows, and gives the features.
    """

    layers: tuple[tuple[int, int, int], ...] = ((24, 4, 4), (32, 4, 2), (32, 3, 2))
    hidden_sizes: tuple[int, ...] = (128, 128)

    def __post_init__(self) -> None:
        self.layers, self.hidden_sizes = tuple(map(tuple, self.layers)), tuple(self.hidden_sizes)  # type: ignore[arg-type]
        super().__post_init__()

    @linen.compact
    def __call__(self, *inputs: PyTree) -> jax.Array:
        arrays = jax.tree.leaves(inputs)
        if not any(map(is_image, arrays)):
            raise ValueError("A CNN needs an image: uint8 [height, width, channels].")
        parts = [self._encode(f"image_{i}", x) if is_image(x) else x for i, x in enumerate(arrays)]
        return NormalizedMLP(self.hidden_sizes, "relu", name="dense")(parts)

    @linen.nowrap
    def _encode(self, name: str, image: jax.Array) -> jax.Array:
        height, width, _ = image.shape[-3:]
        frames = image.reshape(-1, *image.shape[-3:]) / 127.5 - 1
        x = jnp.concatenate([_MOTION_GAIN * (frames[1:] - frames[:-1]), frames[-1:]])
        x = jnp.moveaxis(x, 0, 2).reshape(height, width, -1)
        for number, (channels, side, stride) in enumerate(self.layers):
            if min(x.shape[:2]) < side:
                raise ValueError(
                    f"An image of {height} by {width} is too small for the layers {self.layers}."
                )
            layer = dense(channels, f"{name}_layer_{number}", gain=2**0.5)
            x = jax.nn.relu(layer(_patches(x, side, stride)))
        return x


def _patches(x: jax.Array, side: int, stride: int) -> jax.Array:
    """From [height, width, channels], the numbers under each place of a kernel.

    Within a loop on a CPU, XLA's own convolution takes 30 times as long for its gradient.
    """
    rows, columns = ((size - side) // stride + 1 for size in x.shape[:2])
    if side == stride:
        tiles = x[: rows * side, : columns * side].reshape(rows, side, columns, -1)
        return tiles.swapaxes(1, 2).reshape(rows, columns, -1)
    corners = itertools.product(range(side), repeat=2)
    return jnp.concatenate([x[i::stride, j::stride][:rows, :columns] for i, j in corners], axis=-1)


def is_image(array: jax.Array | jax.ShapeDtypeStruct) -> bool:
    return array.dtype == jnp.uint8 and len(array.shape) >= 3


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
