"""A list of actions, of which a policy picks one."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from jax.typing import ArrayLike

from jaxrl._core.trees import is_traced
from jaxrl.spaces import affine
from jaxrl.spaces.base import Descriptions, Space, floats


class DiscreteActionSpace(Space):
    """A list of actions. A policy picks an integer position, and scaling looks up its value.

    Args:
      values: [num_actions, ...], in the environment's units.
      descriptions: what each coordinate of a value means.
      default_action: a position, or None.
    """

    leaf_names = ("values",)
    static_names = ("default_action",)

    def __init__(
        self,
        values: ArrayLike,
        descriptions: Descriptions = None,
        default_action: int | None = None,
    ) -> None:
        self.values = affine.nearest(floats("values", values), jnp.result_type(float))
        if not self.values.ndim or not self.num_actions:
            raise ValueError(f"values must be a list of at least one action, not {values!r}.")
        if default_action not in (None, *range(self.num_actions)):
            raise ValueError(f"default_action {default_action!r} is no position in the values.")
        self.default_action = None if default_action is None else int(default_action)
        super().__init__(descriptions)

    @property
    def num_actions(self) -> int:
        return len(self.values)

    def to_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(self.num_actions)

    def scale_action_values(self, actions: ArrayLike) -> jax.Array:
        """The values at these positions. One that the space lacks raises or, if traced, is NaN."""
        if not is_traced(actions):
            given = np.ravel(actions)
            if (absent := given[~np.isin(given, range(self.num_actions))]).size:
                raise ValueError(
                    f"An action is a position from 0 to {self.num_actions - 1}, not {absent[0]}."
                )
        positions = jnp.where(self.contains(actions), jnp.asarray(actions, int), self.num_actions)
        return jnp.take(self.values, positions, axis=0, mode="fill")

    def contains(self, actions: ArrayLike) -> jax.Array:
        actions = jnp.asarray(actions)
        return self.clip_action_to_space(actions) == actions

    def clip_action_to_space(self, action: ArrayLike) -> jax.Array:
        return jnp.clip(jnp.round(jnp.asarray(action)), 0, self.num_actions - 1).astype(int)

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (), 0, self.num_actions)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.values!r})"
