"""The engines that compile `Dynamics`: `mjx` with XLA, and `fused` into one kernel."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.fuse import fuse
from jaxrl.physics.data import Data, Fields
from jaxrl.physics.dynamics import Dynamics
from jaxrl.physics.engine import Engine
from jaxrl.physics.model import Model


class MjxEngine(Engine):
    name = "mjx"

    def __init__(self, model: Model, dtype: Any) -> None:
        super().__init__(model, dtype)
        # Batched LAPACK calls wait for XLA's threads while holding one, so concurrent ones can
        # deadlock. MJX factors a sparse mass matrix without LAPACK, which leaves only the solver's.
        dynamics = Dynamics(model, dtype, sparse=jax.default_backend() == "cpu")
        self._step = jax.jit(dynamics.step, static_argnums=(2, 3))
        self._forward = jax.jit(dynamics.forward, static_argnums=2)
        # Trace now, so that `auto` can still choose another engine if this one fails.
        jax.eval_shape(lambda: self.forward(model.rest_data(dtype), {}, actuation=False))

    def step(
        self, data: Data, overrides: Fields, n_sub_steps: int, legacy: bool
    ) -> tuple[Fields, jax.Array]:
        return self._step(data, overrides, n_sub_steps, legacy)

    def forward(self, data: Data, overrides: Fields, actuation: bool) -> tuple[Fields, jax.Array]:
        return self._forward(data, overrides, actuation)


class FusedEngine(Engine):
    name = "fused"

    def __init__(self, model: Model, dtype: Any) -> None:
        super().__init__(model, dtype)
        dynamics = Dynamics(model, dtype)
        self._steps = {x: fuse(functools.partial(dynamics.step, legacy=x)) for x in (False, True)}
        self._forwards = {
            x: fuse(functools.partial(dynamics.forward, actuation=x)) for x in (False, True)
        }
        # Compile now, so that `auto` can still choose another engine if this one fails.
        jax.eval_shape(lambda: self.step(model.rest_data(dtype), {}, 1, legacy=True))

    def step(
        self, data: Data, overrides: Fields, n_sub_steps: int, legacy: bool
    ) -> tuple[Fields, jax.Array]:
        count = jnp.int32(n_sub_steps)  # an operand, so that one kernel serves for any count
        return self._without_derivative(self._steps[legacy], data, overrides, count)

    def forward(self, data: Data, overrides: Fields, actuation: bool) -> tuple[Fields, jax.Array]:
        return self._without_derivative(self._forwards[actuation], data, overrides)
