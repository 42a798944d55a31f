"""What the neural models share: networks, their options, and gradient descent on the logs."""

import functools
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, struct

from jaxrl._core.types import Params, PyTree
from jaxrl.ope.features import draw, running_totals, unravel
from jaxrl.ope.models import FittedModel
from jaxrl.ope.transitions import Transitions

ROUNDS = 20
SAMPLE = 2048  # rows on which a model is scored

_FEWEST_UPDATES, _EPOCHS = 400, 40
_OUTPUT_GAIN = 0.01


class Network(linen.Module):
    hidden_sizes: tuple[int, ...]
    output_size: int
    layer_norm: bool = False

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.hidden_sizes:
            x = linen.Dense(size, param_dtype=x.dtype)(x)
            x = linen.silu(jax.nn.standardize(x) if self.layer_norm else x)
        return linen.Dense(self.output_size, param_dtype=x.dtype)(x)


class GatedNetwork(linen.Module):
    """Residual blocks that multiply features, as mechanics does with angles, speeds and forces."""

    hidden_sizes: tuple[int, ...]
    output_size: int

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        # An input of 1 serves for all the biases, so that every parameter is a matrix.
        dense = functools.partial(linen.Dense, use_bias=False, param_dtype=x.dtype)
        width = max(self.hidden_sizes, default=len(x))
        x = dense(width)(jnp.append(x, 1))
        for size in self.hidden_sizes:
            gate, value = jnp.split(dense(2 * size)(x * jax.lax.rsqrt(jnp.mean(x**2) + 1e-6)), 2)
            x += 0.3 * dense(width)(linen.silu(gate) * value)
        return dense(self.output_size)(x)


def initialize(network: linen.Module, key: jax.Array, x: jax.Array) -> Params:
    """LeCun's initialisation, with a small last layer. One draw compiles faster than many."""
    shapes = jax.eval_shape(network.init, key, x)
    last = f"Dense_{len(shapes['params']) - 1}"
    scales = [
        np.full(leaf.size, (leaf.ndim - 1) * leaf.shape[0] ** -0.5)
        * (_OUTPUT_GAIN if path[1].key == last else 1)
        for path, leaf in jax.tree.leaves_with_path(shapes)
    ]
    deviations = jnp.asarray(np.concatenate(scales), x.dtype)
    return unravel(deviations * jax.random.normal(key, deviations.shape, x.dtype), shapes)


class NeuralModel(FittedModel, kw_only=True):
    """A model that learns by gradient descent.

    Attributes:
      num_updates: for each network, rounded up to a multiple of 20. The default is 40 passes over
        the logs, but at least 400 and at most `most_updates`.
    """

    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False, default=(64, 64))
    num_updates: int | None = struct.field(pytree_node=False, default=None)
    batch_size: int = struct.field(pytree_node=False, default=256)
    learning_rate: float

    most_updates: ClassVar[int] = 4000

    def check(self, logs: Transitions | None) -> None:
        for name in ("num_updates", "batch_size", "num_folds", "num_members"):
            if (count := getattr(self, name, None)) is not None and count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}.")
        if not isinstance(self.hidden_sizes, tuple) or min(self.hidden_sizes, default=1) < 1:
            raise ValueError(f"hidden_sizes must be a tuple of sizes, not {self.hidden_sizes}.")
        if not isinstance(self.learning_rate, jax.core.Tracer) and not self.learning_rate > 0:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate}.")

    def pace(self, progress: jax.Array) -> jax.Array:
        """The share of `learning_rate` to use when the share `progress` of training is done."""
        return jnp.cos(jnp.pi / 2 * progress) ** 2

    def descend(
        self,
        loss: Callable[[Params, jax.Array, jax.Array], jax.Array],
        params: Params,
        optimizer: optax.GradientTransformation,
        weights: jax.Array,
        key: jax.Array,
    ) -> Params:
        """[ROUNDS, ...]: the mean of the parameters over each equal part of the training.

        Args:
          loss: of the parameters, the numbers of a minibatch's rows, and a key.
          optimizer: gives a direction, which is then scaled by the learning rate.
          weights: [rows]: how many times each row counts.
        """
        passes = _EPOCHS * len(weights) // self.batch_size
        updates = self.num_updates or min(max(passes, _FEWEST_UPDATES), self.most_updates)
        totals, length = running_totals(weights), -(-updates // ROUNDS)
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optimizer)

        def update(carry: PyTree, x: tuple[jax.Array, ...]) -> tuple[PyTree, None]:
            (params, state, mean), (rate, *minibatch) = carry, x
            direction, state = optimizer.update(jax.grad(loss)(params, *minibatch), state, params)
            params = jax.tree.map(lambda a, b: a - rate * b, params, direction)
            return (params, state, jax.tree.map(lambda a, b: a + b / length, mean, params)), None

        def one_round(carry: PyTree, number: jax.Array) -> tuple[PyTree, Params]:
            keys = jax.random.split(jax.random.fold_in(key, number), length + 1)
            rows = draw(keys[0], totals, length * self.batch_size).reshape(length, -1)
            rounds = number + (jnp.arange(length) + 0.5) / length  # the first is a warm-up
            rates = self.learning_rate * jnp.minimum(rounds, self.pace(rounds / ROUNDS))
            start = (*carry, jax.tree.map(jnp.zeros_like, params))
            (*carry, mean), _ = jax.lax.scan(update, start, (rates, rows, keys[1:]))
            return carry, mean

        return jax.lax.scan(one_round, [params, optimizer.init(params)], jnp.arange(ROUNDS))[1]


def best(history: Params, errors: jax.Array) -> tuple[Params, jax.Array]:
    """The parameters of the round with the least of `errors` [ROUNDS], and that error."""
    choice = jnp.argmin(jnp.where(jnp.isnan(errors), jnp.inf, errors))
    return jax.tree.map(lambda x: x[choice], history), errors[choice]


def sample(key: jax.Array, wanted: jax.Array, otherwise: jax.Array) -> jax.Array:
    """The numbers of `SAMPLE` rows that are `wanted` or, if none is, that are `otherwise`."""
    return draw(key, running_totals(jnp.where(wanted.any(), wanted, otherwise)), SAMPLE)
