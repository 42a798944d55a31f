"""Logged experience, in columns with RLlib's names."""

from __future__ import annotations

from collections.abc import Iterator, KeysView, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import messages

# Columns with one number a row. Their shape is the batch's.
_SCALAR_COLUMNS = (
    "rewards", "action_logp", "action_prob", "terminateds", "truncateds", "dones", "discounts",
    "diverged", "eps_id", "t",
)  # fmt: skip


@jax.tree_util.register_pytree_with_keys_class
class SampleBatch:
    """Immutable columns of equal length. A column is an array, or a mapping of them.

    The leading axes are `[rows]` for a table, and `[num_envs, num_steps]` for a rollout.
    """

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = {name: _as_column(name, columns[name]) for name in sorted(columns.keys())}
        shape, first = self.shape, self._measure()[0]
        for path, leaf in jax.tree.leaves_with_path(self._columns):
            is_scalar = path[0].key in _SCALAR_COLUMNS
            if not leaf.ndim or (leaf.shape if is_scalar else leaf.shape[: len(shape)]) != shape:
                name = jax.tree_util.keystr(path, simple=True, separator="/")
                note = " It needs one number a row, with no last axis of 1." * (shape[1:] == (1,))
                raise ValueError(
                    f"Columns must have the same length, but {name!r} has shape {leaf.shape} "
                    f"and {first!r} has {shape}.{note}"
                )

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes that all columns share."""
        return self._measure()[1]

    @property
    def count(self) -> int:
        """The number of rows, which is also `len(batch)`."""
        return int(np.prod(self.shape))

    def flatten(self) -> Self:
        """The same rows on one leading axis. Each environment's rows stay together."""
        rank, count = len(self.shape), self.count
        return jax.tree.map(lambda x: x.reshape(count, *x.shape[rank:]), self)

    def keys(self) -> KeysView[str]:
        return self._columns.keys()

    def get(self, name: str, default: Any = None) -> Any:
        return self._columns.get(name, default)

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            raise KeyError(messages.unknown("column", name, self._columns))
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"SampleBatch({', '.join(self._columns)})"

    def _measure(self) -> tuple[str, tuple[int, ...]]:
        """The column that decides the batch's shape, and that shape."""
        for name in (*_SCALAR_COLUMNS, *self._columns):
            for leaf in jax.tree.leaves(self._columns.get(name)):
                return name, leaf.shape if name in _SCALAR_COLUMNS else leaf.shape[:1]
        return "", (0,)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        key = jax.tree_util.DictKey
        return [(key(name), column) for name, column in self._columns.items()], tuple(self._columns)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], columns: Any) -> Self:
        batch = object.__new__(cls)
        batch._columns = dict(zip(names, columns, strict=True))
        return batch


def _as_column(name: str, column: Any) -> Any:
    def convert(values: Any) -> jax.Array:
        if isinstance(values, jax.Array):
            return values
        if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
            raise ValueError(f"The column {name!r} is a list of mappings. Give a mapping of lists.")
        if any(isinstance(value, jax.Array) for value in jax.tree.leaves(values)):
            return jnp.asarray(values)
        try:
            host = np.asarray(values)
            array = jnp.asarray(host)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The column {name!r} is not an array of numbers: {error}") from error
        is_exact = host.dtype.kind in "iu" or name in ("eps_id", "t")
        if is_exact and not np.array_equal(host.astype(array.dtype), host):
            raise ValueError(
                f"The column {name!r} has integers that do not fit {array.dtype}. If they are "
                "ids, renumber them with `np.unique(ids, return_inverse=True)[1]`."
            )
        return array

    return jax.tree.map(convert, column, is_leaf=lambda values: isinstance(values, list | tuple))
