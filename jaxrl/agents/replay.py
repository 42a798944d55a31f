"""A replay buffer that stays on the device."""

from __future__ import annotations

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import Mesh

from jaxrl._core import sharding
from jaxrl._core.types import PyTree
from jaxrl.agents.experience import usable_rows
from jaxrl.batch import SampleBatch


class Replay(struct.PyTreeNode):
    """The latest transitions of a batch of environments, in a ring. Its methods are pure."""

    _columns: dict[str, PyTree]  # [capacity, num_envs, ...]
    _usable: jax.Array  # [capacity, num_envs]
    _next: jax.Array  # (), the place to write at
    _size: jax.Array  # (), how many places are filled

    @classmethod
    def create(cls, like: SampleBatch, capacity: int) -> Self:
        """An empty buffer.

        Args:
          like: a batch [num_envs, num_steps] such as `add` will get. Only its shapes and types
            count, so it may come from `jax.eval_shape`.
          capacity: the number of transitions to keep, which is rounded up to whole batches.
        """
        if len(like.shape) != 2 or capacity < 1:
            raise ValueError(
                "A Replay takes batches [num_envs, num_steps] and a capacity from 1, not "
                f"{list(like.shape)} and {capacity}."
            )
        num_envs, num_steps = like.shape
        shape = -(-capacity // like.count) * num_steps, num_envs
        columns = jax.tree.map(lambda x: jnp.zeros(shape + x.shape[2:], x.dtype), dict(like))
        return cls(columns, jnp.zeros(shape, bool), *jnp.zeros(2, jnp.int32))

    @property
    def count(self) -> jax.Array:
        """The number of transitions that it holds."""
        return self._size * self._usable.shape[-1]

    def add(self, batch: SampleBatch, usable: jax.Array | None = None) -> Self:
        """The buffer with `batch` in place of its oldest transitions.

        Args:
          batch: a rollout with the shapes of the `like` that the buffer was created for.
          usable: bool [num_envs, num_steps], the rows to learn from. By default, `usable_rows`.
        """

        def write(ring: jax.Array, x: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(ring, x.swapaxes(0, 1), self._next, 0)

        (capacity, num_envs), num_steps = self._usable.shape, batch.shape[-1]
        if batch.shape != (num_envs, num_steps) or capacity % num_steps:
            raise ValueError(
                f"The replay buffer was made for another num_envs or num_steps than {batch.shape}."
            )
        return self.replace(
            _columns=jax.tree.map(write, self._columns, dict(batch)),
            _usable=write(self._usable, usable_rows(batch) if usable is None else usable),
            _next=(self._next + num_steps) % capacity,
            _size=jnp.minimum(self._size + num_steps, capacity),
        )

    def sample(
        self, key: jax.Array, count: int, group_size: int = 1
    ) -> tuple[SampleBatch, jax.Array]:
        """Transitions drawn uniformly, with replacement.

        Args:
          key: decides which.
          count: how many.
          group_size: this many neighbouring environments are always drawn together, at one step.

        Returns:
          A batch [count], and bool [count]: which of its rows are usable. Mask a loss with that.
        """
        groups = jax.random.randint(key, (count // group_size,), 0, self.count // group_size)
        rows = groups[:, None] * group_size + jnp.arange(group_size)[None]
        places = jnp.divmod(rows.ravel(), self._usable.shape[1])
        columns, usable = jax.tree.map(lambda x: x[places], (self._columns, self._usable))
        return SampleBatch.from_trees(columns), usable

    def shard(self, mesh: Mesh | None) -> Self:
        """The buffer, with each environment's transitions on that environment's device."""
        columns, usable = sharding.shard((self._columns, self._usable), mesh, axis=1)
        return type(self)(columns, usable, *sharding.replicate((self._next, self._size), mesh))

    def to_batch(self) -> SampleBatch:
        """All that it holds, oldest first, with a rollout's axes and columns. Not under `jit`."""
        if self._size.ndim:
            raise ValueError("This is a stack of replay buffers. Export them one at a time.")
        places = (self._next + jnp.arange(-int(self._size), 0)) % len(self._usable)
        return SampleBatch.from_trees(
            jax.tree.map(lambda x: x[places].swapaxes(0, 1), self._columns)
        )
