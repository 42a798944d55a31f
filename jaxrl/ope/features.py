"""Observations and actions, which are pytrees, as vectors for a network."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl import networks
from jaxrl._core import quick_keys
from jaxrl._core.types import PyTree
from jaxrl.ope.recall import Recalled, plain
from jaxrl.policies.layout import named_leaves

NUM_CATEGORIES = 64
_BINS = 4
_SAMPLE = 1024  # rows from which the bins' edges are taken
_LIMIT = 10.0  # standard deviations
_NARROWEST_BIN = 0.01  # standard deviations
_LARGEST_IMAGE = 1024  # numbers, each of which would be so many categories


def why_not(observations: PyTree) -> str | None:
    """Why no dense network can be fitted to a column of observations, if none can."""
    for name, column in named_leaves({"obs": observations}).items():
        row = jax.ShapeDtypeStruct(column.shape[1:], column.dtype)
        if networks.is_image(row) and row.size > _LARGEST_IMAGE:
            return f"The fitted models are dense networks, and {name} holds images {row.shape}."
    return None


class Features(struct.PyTreeNode):
    """What a column of the logs is like. Arrays have a last axis with each number of one value."""

    mean: jax.Array
    deviation: jax.Array
    low: jax.Array
    high: jax.Array
    edges: jax.Array | None  # [bins + 1, numbers]: quantiles
    layout: tuple[tuple[str, int], ...] = struct.field(pytree_node=False)  # names and sizes
    integers: tuple[int, ...] = struct.field(pytree_node=False)  # which of the numbers are
    num_categories: int = struct.field(pytree_node=False, default=NUM_CATEGORIES)

    @classmethod
    def of(cls, column: PyTree, typical: jax.Array, with_ramps: bool = False) -> Self:
        """From those rows of `column` that are `typical`."""
        if cause := why_not(column):
            raise ValueError(f"{cause} Use an estimator with weights.")
        rows, where = jax.vmap(ravel)(column), typical[:, None]
        example = jax.tree.map(lambda x: x[0], plain(column))
        kinds = [np.full(x.size, x.dtype.kind in "biu") for x in jax.tree.leaves(example)]
        low = rows.min(0, where=where, initial=np.inf)
        high = rows.max(0, where=where, initial=-np.inf)
        deviation = jnp.where(high > low, rows.std(axis=0, where=where), 1)
        edges = None
        if with_ramps:
            picks = draw(quick_keys.of(jax.random.key(0)), running_totals(typical), _SAMPLE)
            edges = jnp.quantile(rows[picks], jnp.linspace(0, 1, _BINS + 1), axis=0)
        integers = tuple(np.flatnonzero(np.concatenate(kinds)).tolist())
        mean = rows.mean(axis=0, where=where)
        return cls(mean, deviation, low, high, edges, _layout(example), integers)

    def encode(self, value: PyTree) -> jax.Array:
        """Each number standardised, and as a ramp in any bins; and each integer as a category.

        Ramps let a small network learn what changes abruptly, but extrapolate badly.
        """
        x = self.numbers(value)
        ramps = jnp.zeros(0)
        if self.edges is not None:
            narrowest = _NARROWEST_BIN * self.deviation[None]
            widths = jnp.maximum(jnp.diff(self.edges, axis=0), narrowest)
            ramps = 2 * jnp.clip((x[None] - self.edges[:-1]) / widths, 0, 1) - 1
        standard = jnp.clip((x - self.mean) / self.deviation, -_LIMIT, _LIMIT)
        categories = jax.nn.one_hot(self.categories(x), self.num_categories)
        return jnp.concatenate([standard, ramps.ravel(), categories.ravel()])

    def numbers(self, value: PyTree) -> jax.Array:
        """As one vector. Arrays match by name, as a policy's containers need not be the logs'."""
        if dict(layout := _layout(value)) != dict(self.layout):
            raise ValueError(
                f"The model was trained on arrays of the sizes {dict(self.layout)}, and is now "
                f"given {dict(layout)}."
            )
        parts = named_leaves(plain(value))
        return ravel([parts[name] for name, _ in self.layout])

    def categories(self, numbers: jax.Array) -> jax.Array:
        """The integers among `numbers`, counted from the lowest in the logs."""
        return (numbers - self.low)[np.array(self.integers, int)].astype(int)


def ravel(value: PyTree) -> jax.Array:
    """Without any memory, which no model predicts."""
    return jnp.concatenate([jnp.ravel(x).astype(float) for x in jax.tree.leaves(plain(value))])


def unravel(numbers: jax.Array, like: PyTree) -> PyTree:
    if isinstance(like, Recalled):
        return like._replace(observation=unravel(numbers, like.observation))
    leaves, structure = jax.tree.flatten(like)
    parts = jnp.split(numbers, np.cumsum([x.size for x in leaves])[:-1])
    arrays = (part.reshape(x.shape).astype(x.dtype) for part, x in zip(parts, leaves, strict=True))
    return jax.tree.unflatten(structure, arrays)


def running_totals(weights: jax.Array) -> jax.Array:
    """For `draw`. Were the weights constant, XLA would take seconds to add them up in compiling."""
    return jnp.cumsum(jax.lax.optimization_barrier(weights))


def draw(key: jax.Array, totals: jax.Array, count: int) -> jax.Array:
    """Random numbers of rows, given the running `totals` of the rows' whole weights."""
    picks = jax.random.randint(key, (count,), 0, totals[-1])
    return jnp.minimum(jnp.searchsorted(totals, picks, side="right"), len(totals) - 1)


def _layout(value: PyTree) -> tuple[tuple[str, int], ...]:
    return tuple((name, jnp.size(x)) for name, x in named_leaves(plain(value)).items())
