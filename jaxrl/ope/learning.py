"""What the fitted models share: a network, its options, and gradient descent on the logs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen, struct

from jaxrl._core import trees
from jaxrl.ope.features import draw
from jaxrl.ope.transitions import Transitions

ROUNDS = 20
SAMPLE = 4096  # rows on which a model is scored

_SMALL = linen.initializers.variance_scaling(1e-4, "fan_in", "normal")

Metrics = dict[str, jax.Array]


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


class Learner(trees.Base, kw_only=True):
    """A model's options and, once an estimator has trained it, its weights."""

    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False)
    num_updates: int = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False, default=256)
    learning_rate: float
    _fit: Any = struct.field(default=None, repr=False)

    def _trained(self) -> Any:
        if self._fit is None:
            raise ValueError(
                f"The {type(self).__name__} is untrained. Use the estimator that training returns: "
                "`estimator, metrics = estimator.train(batch, key)`."
            )
        return self._fit

    def _check_options(self) -> None:
        for name in ("num_updates", "batch_size", "num_folds", "num_members"):
            if getattr(self, name, 1) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}.")
        if not isinstance(self.hidden_sizes, tuple) or min(self.hidden_sizes, default=1) < 1:
            raise ValueError(f"hidden_sizes must be a tuple of sizes, not {self.hidden_sizes}.")
        if not isinstance(self.learning_rate, jax.core.Tracer) and not self.learning_rate > 0:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate}.")

    def _check_logs(self, logs: Transitions) -> None:
        """Raises for logs that cannot be learned from. Under `jit`, it is not called."""

    @property
    def _round_length(self) -> int:
        return -(-self.num_updates // ROUNDS)

    def _annealed_rate(self) -> Callable[[jax.Array], jax.Array]:
        def rate(update: jax.Array) -> jax.Array:
            done = (update + 1) / (ROUNDS * self._round_length)
            cooling = (1 + jnp.cos(jnp.pi * jnp.minimum(done, 1))) / 2
            return self.learning_rate * jnp.minimum(ROUNDS * done, cooling)

        return rate

    def _descend(
        self,
        loss: Callable[[Any, jax.Array, jax.Array], jax.Array],
        params: Any,
        optimizer: optax.GradientTransformation,
        weights: jax.Array,
        key: jax.Array,
    ) -> Any:
        """[ROUNDS, ...]: the mean of the parameters over each equal part of the training.

        Args:
          loss: of the parameters, the numbers of a minibatch's rows, and a key.
          weights: [rows]: how many times each row counts.
        """
        totals, length = jnp.cumsum(weights), self._round_length
        optimizer = optax.chain(optax.clip_by_global_norm(1.0), optimizer)

        def update(carry: Any, x: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
            params, state, mean = carry
            changes, state = optimizer.update(jax.grad(loss)(params, *x), state, params)
            params = optax.apply_updates(params, changes)
            return (params, state, jax.tree.map(lambda a, b: a + b / length, mean, params)), None

        def one_round(carry: Any, key: jax.Array) -> tuple[Any, Any]:
            keys = jax.random.split(key, length + 1)
            rows = draw(keys[0], totals, length * self.batch_size).reshape(length, -1)
            start = (*carry, jax.tree.map(jnp.zeros_like, params))
            (*carry, mean), _ = jax.lax.scan(update, start, (rows, keys[1:]))
            return carry, mean

        start = [params, optimizer.init(params)]
        return jax.lax.scan(one_round, start, jax.random.split(key, ROUNDS))[1]


def best(history: Any, error: Callable[[Any], jax.Array]) -> tuple[Any, jax.Array]:
    """The parameters of the round with the least `error`, and that error."""
    errors = jax.lax.map(error, history)
    choice = jnp.argmin(jnp.where(jnp.isnan(errors), jnp.inf, errors))
    return jax.tree.map(lambda x: x[choice], history), errors[choice]


def sample(key: jax.Array, wanted: jax.Array, otherwise: jax.Array) -> jax.Array:
    """The numbers of `SAMPLE` rows that are `wanted` or, if none is, that are `otherwise`."""
    return draw(key, jnp.cumsum(jnp.where(wanted.any(), wanted, otherwise)), SAMPLE)
