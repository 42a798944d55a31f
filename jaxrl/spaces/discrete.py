"""A list of actions, of which a policy picks one."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from jaxrl.spaces import affine
from jaxrl.spaces.base import Descriptions, Space, floats, is_traced


class DiscreteActionSpace(Space):
    """An action is a position in `values` [num_actions, ...], and scaling looks it up.

    Args:
      descriptions: of the coordinates of a value.
      default_action: a position, or None.
    """

    _leaves = ("values",)
    _statics = ("default_action", "_descriptions")

    def __init__(
        self, values: Any, descriptions: Descriptions = None, default_action: int | None = None
    ) -> None:
        self.values = affine.nearest(floats("values", values), jnp.result_type(float))
        if not self.values.ndim or not self.num_actions:
            raise ValueError(f"values must be a list of at least one action, not {values!r}.")
        if default_action not in (None, *range(self.num_actions)):
            raise ValueError(f"default_action {default_action!r} is no position in the values.")
        self.default_action = None if default_action is None else int(default_action)
        self._describe(descriptions)

    @property
    def num_actions(self) -> int:
        return len(self.values)

    def to_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(self.num_actions)

    def scale_action_values(self, actions: Any) -> jax.Array:
        """The values at these positions. One that the space lacks raises or, if traced, is NaN."""
        if not is_traced(actions):
            given = np.ravel(actions)
            if (absent := given[~np.isin(given, range(self.num_actions))]).size:
                raise ValueError(
                    f"An action is a position from 0 to {self.num_actions - 1}, not {absent[0]}."
                )
        positions = jnp.where(self.contains(actions), jnp.asarray(actions, int), self.num_actions)
        return jnp.take(self.values, positions, axis=0, mode="fill")

    def contains(self, actions: Any) -> jax.Array:
        actions = jnp.asarray(actions)
        return self.clip_action_to_space(actions) == actions

    def clip_action_to_space(self, action: Any) -> jax.Array:
        return jnp.clip(jnp.round(jnp.asarray(action)), 0, self.num_actions - 1).astype(int)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (), 0, self.num_actions)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.values!r})"
