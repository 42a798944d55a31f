"""What the neural models share: networks, their options, and gradient descent on the logs."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from flax import linen, struct

from jaxrl._core.types import Params, PyTree
from jaxrl.ope.features import draw, running_totals
from jaxrl.ope.models import FittedModel
from jaxrl.ope.transitions import Transitions

ROUNDS = 20
SAMPLE = 4096  # rows on which a model is scored

_SMALL = linen.initializers.variance_scaling(1e-4, "fan_in", "normal")


class Network(linen.Module):
    hidden_sizes: tuple[int, ...]
    output_size: int
    layer_norm: bool = False

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self.hidden_sizes:
            x = linen.Dense(size, param_dtype=x.dtype)(x)
            x = linen.silu(linen.LayerNorm(param_dtype=x.dtype)(x) if self.layer_norm else x)
        return linen.Dense(self.output_size, kernel_init=_SMALL, param_dtype=x.dtype)(x)


class GatedNetwork(linen.Module):
    """Residual blocks that multiply features, as mechanics does with angles, speeds and forces."""

    hidden_sizes: tuple[int, ...]
    output_size: int

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        dense = functools.partial(linen.Dense, param_dtype=x.dtype)
        width = max(self.hidden_sizes, default=len(x))
        x = dense(width)(x)
        for size in self.hidden_sizes:
            y = linen.LayerNorm(param_dtype=x.dtype)(x)
            x += 0.3 * dense(width)(linen.silu(dense(size)(y)) * dense(size)(y))
        return dense(self.output_size, kernel_init=_SMALL)(x)


class NeuralModel(FittedModel, kw_only=True):
    """A model that learns by gradient descent.

    Attributes:
      num_updates: for each network, rounded up to a multiple of 20.
    """

    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False, default=(64, 64))
    num_updates: int = struct.field(pytree_node=False, default=4000)
    batch_size: int = struct.field(pytree_node=False, default=256)
    learning_rate: float

    def check(self, logs: Transitions | None) -> None:
        for name in ("num_updates", "batch_size", "num_folds", "num_members"):
            if getattr(self, name, 1) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}.")
        if not isinstance(self.hidden_sizes, tuple) or min(self.hidden_sizes, default=1) < 1:
            raise ValueError(f"hidden_sizes must be a tuple of sizes, not {self.hidden_sizes}.")
        if not isinstance(self.learning_rate, jax.core.Tracer) and not self.learning_rate > 0:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate}.")

    @property
    def _round_length(self) -> int:
        return -(-self.num_updates // ROUNDS)

    def schedule(self, update: jax.Array) -> jax.Array:
        """The learning rate: a cosine decay, under a linear warm-up over the first round."""
        warmup = optax.linear_schedule(0.0, 1.0, self._round_length)
        decay = optax.cosine_decay_schedule(1.0, ROUNDS * self._round_length)
        return self.learning_rate * jnp.minimum(warmup(update + 1), decay(update + 1))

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
          weights: [rows]: how many times each row counts.
        """
        totals, length = running_totals(weights), self._round_length
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optimizer)

        def update(carry: PyTree, x: tuple[jax.Array, jax.Array]) -> tuple[PyTree, None]:
            params, state, mean = carry
            changes, state = optimizer.update(jax.grad(loss)(params, *x), state, params)
            params = optax.apply_updates(params, changes)
            return (params, state, jax.tree.map(lambda a, b: a + b / length, mean, params)), None

        def one_round(carry: PyTree, key: jax.Array) -> tuple[PyTree, Params]:
            keys = jax.random.split(key, length + 1)
            rows = draw(keys[0], totals, length * self.batch_size).reshape(length, -1)
            start = (*carry, jax.tree.map(jnp.zeros_like, params))
            (*carry, mean), _ = jax.lax.scan(update, start, (rows, keys[1:]))
            return carry, mean

        start = [params, optimizer.init(params)]
        return jax.lax.scan(one_round, start, jax.random.split(key, ROUNDS))[1]


def best(history: Params, error: Callable[[Params], jax.Array]) -> tuple[Params, jax.Array]:
    """The parameters of the round with the least `error`, and that error."""
    errors = jax.lax.map(error, history)
    choice = jnp.argmin(jnp.where(jnp.isnan(errors), jnp.inf, errors))
    return jax.tree.map(lambda x: x[choice], history), errors[choice]


def sample(key: jax.Array, wanted: jax.Array, otherwise: jax.Array) -> jax.Array:
    """The numbers of `SAMPLE` rows that are `wanted` or, if none is, that are `otherwise`."""
    return draw(key, running_totals(jnp.where(wanted.any(), wanted, otherwise)), SAMPLE)
