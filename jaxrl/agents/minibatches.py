"""Deals a rollout into minibatches: of single rows or, for networks with memory, of sequences.

A minibatch takes one item from each run of consecutive ones. Unlike a shuffle, that needs no sort,
and leaves every item on its device.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl._core.types import PyTree, Tree


def deal(
    items: Tree, key: jax.Array, num_epochs: int, num_minibatches: int
) -> tuple[jax.Array, Callable[[jax.Array], Tree]]:
    """A row of picks for each minibatch of every epoch, and a function from that to the minibatch.

    Args:
      items: arrays [count, ...]. Either `num_minibatches` divides `count`, or each is a minibatch.
    """
    count = len(jax.tree.leaves(items)[0])
    parts = min(num_minibatches, count)
    size = count // parts
    strata = jax.tree.map(lambda x: x.reshape(size, parts, *x.shape[1:]), items)
    offsets = jax.random.randint(key, (num_epochs, 1, size), 0, parts)
    picks = (offsets + jnp.arange(parts)[None, :, None]).reshape(-1, size) % parts
    return picks, lambda own: jax.tree.map(lambda x: jax.vmap(operator.getitem)(x, own), strata)


def sequences(
    rows: Tree, key: jax.Array, length: int, num_minibatches: int
) -> tuple[Tree, jax.Array, jax.Array]:
    """Cuts rows [num_envs, num_steps] into sequences [count, length], or shorter if they are.

    The cuts fall at random, so that no step is always parted from what it should remember. So an
    environment's last sequence runs on into its first steps.

    Returns:
      The sequences. Then, for each of their rows, whether it follows the one before, and whether
      it is there for the first time, and not to fill a sequence or a minibatch up.
    """
    num_envs, num_steps = jax.tree.leaves(rows)[0].shape[:2]
    count = -(-num_steps // length)
    length = -(-num_steps // count)
    places = jnp.arange(count * length)[None]
    offsets = jax.random.randint(key, (num_envs, 1), 0, length if count > 1 else 1)
    steps = (places + offsets) % num_steps

    spare = -num_envs * count % min(num_minibatches, num_envs * count)

    def cut(x: jax.Array, filling: str = "edge") -> jax.Array:
        """On rows of zeros, a user's network might have no finite gradient."""
        x = x.reshape(num_envs * count, length, *x.shape[2:])
        return jnp.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1), filling)

    taken: PyTree = jax.tree.map(lambda x: cut(jax.vmap(operator.getitem)(x, steps)), rows)
    follows, is_new = (steps > 0) & (places % length > 0), places < num_steps
    return taken, cut(follows), cut(jnp.broadcast_to(is_new, steps.shape), "constant")
