"""A ring of transitions that stays on the device."""

from __future__ import annotations

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.batch import SampleBatch


class Replay(struct.PyTreeNode):
    """The latest steps of a batch of environments. Arrays have the axes [capacity, num_envs]."""

    _columns: dict[str, Any]
    _usable: jax.Array
    _next: jax.Array  # (), the place to write at
    _size: jax.Array  # (), how many places are filled

    @property
    def count(self) -> jax.Array:
        """The number of transitions that it holds."""
        return self._size * self._usable.shape[-1]

    def to_batch(self) -> SampleBatch:
        """All that it holds, oldest first, with a rollout's axes and columns. Not under `jit`."""
        if self._size.ndim:
            raise ValueError("This is a stack of replay buffers. Export them one at a time.")
        places = (self._next + jnp.arange(-int(self._size), 0)) % len(self._usable)
        return SampleBatch.from_trees(
            jax.tree.map(lambda x: x[places].swapaxes(0, 1), self._columns)
        )

    @classmethod
    def _empty(cls, like: SampleBatch, rows: int) -> Self:
        """With room for `rows`, rounded up to whole batches so that none wraps around."""
        num_envs, num_steps = like.shape
        shape = -(-rows // like.count) * num_steps, num_envs
        columns = jax.tree.map(lambda x: jnp.zeros(shape + x.shape[2:], x.dtype), dict(like))
        return cls(columns, jnp.zeros(shape, bool), *jnp.zeros(2, jnp.int32))

    def _add(self, batch: SampleBatch, usable: jax.Array) -> Self:
        def write(ring: jax.Array, x: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(ring, x.swapaxes(0, 1), self._next, 0)

        capacity, num_steps = len(self._usable), batch.shape[1]
        if capacity % num_steps:
            raise ValueError(f"The replay buffer was made for another num_steps than {num_steps}.")
        return self.replace(
            _columns=jax.tree.map(write, self._columns, dict(batch)),
            _usable=write(self._usable, usable),
            _next=(self._next + num_steps) % capacity,
            _size=jnp.minimum(self._size + num_steps, capacity),
        )

    def _sample(
        self, key: jax.Array, count: int, together: int = 1
    ) -> tuple[dict[str, Any], jax.Array]:
        """Rows [count], drawn with replacement in runs of `together`, and which are usable."""
        runs = jax.random.randint(key, (count // together,), 0, self.count // together)
        rows = runs[:, None] * together + jnp.arange(together)[None]
        places = jnp.divmod(rows.ravel(), self._usable.shape[1])
        return jax.tree.map(lambda x: x[places], (self._columns, self._usable))
