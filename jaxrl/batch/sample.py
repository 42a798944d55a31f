"""One policy's experience."""

from __future__ import annotations

import builtins
import operator
import types
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core import messages
from jaxrl._core.types import Flattened, Json, PyTree, Static
from jaxrl.batch import arrays, concat, episodes, labels, runs, schema
from jaxrl.batch.labels import Labels

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@jax.tree_util.register_pytree_with_keys_class
class SampleBatch:
    """Immutable columns of equal length, as a pytree.

    The leading axes are `[rows]` for a table, and `[num_envs, num_steps]` for a rollout.
    Whatever selects or joins rows counts them as `flatten` does, and gives a table.

    Args:
      columns: by name: an array, a list of rows, or a mapping or tuple of those.
      labels: the words that a column's numbers stand for: `{"actions": ["low", "high"]}`.
    """

    def __init__(
        self, columns: Mapping[str, PyTree], labels: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self._hold(arrays.as_columns(columns), labels or {})

    @classmethod
    def from_trees(cls, columns: Mapping[str, PyTree], labels: Labels | None = None) -> Self:
        """From pytrees of JAX arrays. Unlike the constructor, it never takes a list for rows."""
        batch = object.__new__(cls)
        batch._hold(columns, labels or {})
        return batch

    def _hold(self, columns: Mapping[str, PyTree], words: Mapping[str, Sequence[str]]) -> None:
        self._columns = dict(sorted(columns.items()))
        shape, first = self.shape, self._measure()[0]
        for path, leaf in jax.tree.leaves_with_path(self._columns):
            is_scalar = path[0].key in schema.SCALARS
            if not leaf.ndim or (leaf.shape if is_scalar else leaf.shape[: len(shape)]) != shape:
                name = jax.tree_util.keystr(path, simple=True, separator="/")
                note = " It needs one number a row, with no last axis of 1." * (shape[1:] == (1,))
                raise ValueError(
                    f"Columns must have the same length, but {name!r} has shape {leaf.shape} "
                    f"and {first!r} has {shape}.{note}"
                )
        self._labels = labels.check(words, self._columns)

    @property
    def labels(self) -> Labels:
        """For each cell that a table gave as text, such as "actions": the label of 0, 1, ..."""
        return types.MappingProxyType(self._labels)

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes that all columns share."""
        return self._measure()[1]

    @property
    def count(self) -> int:
        """The number of rows, which is also `len(batch)`."""
        return int(np.prod(self.shape))

    def flatten(self) -> Self:
        """The same rows on one leading axis. Each environment's rows stay together.

        If only `t` or end flags mark the episodes, it adds `eps_id`, so that they stay distinct.
        """
        names, rows = self._columns.keys(), self.merge_axes()
        if len(self.shape) > 1 and names & {"t", *schema.ENDS} and not names & {*schema.IDS}:
            return rows.replace(eps_id=self._first_rows())
        return rows

    def merge_axes(self) -> Self:
        """`flatten`, without ever adding a column."""
        rank, count = len(self.shape), self.count
        return jax.tree.map(lambda x: x.reshape(count, *x.shape[rank:]), self)

    def replace(self, **columns: Any) -> Self:
        """A batch with these columns changed or added, and without those that are None."""
        length = self.shape[0] if self._columns.keys() - columns.keys() else None
        merged = self._columns | arrays.as_columns(columns, length)
        kept = {x: own for x, own in self._labels.items() if labels.column_of(x) not in columns}
        return self.from_trees({k: x for k, x in merged.items() if x is not None}, kept)

    def concat(self, *others: SampleBatch) -> Self:
        """These rows, and then those of the others. See `concat_samples`."""
        batches: list[SampleBatch] = [self, *others]
        return self.from_trees(*join([{"": batch} for batch in batches])[""])

    def slice(self, start: int, end: int) -> Self:
        """The same as `batch[start:end]`."""
        return self[start:end]

    def shuffle(self, key: jax.Array) -> Self:
        """A table of the same rows, in a random order."""
        return self[jax.random.permutation(key, self.count)]

    def minibatches(self, size: int, key: jax.Array | None = None) -> list[Self]:
        """Every row once, `size` at a time, and shuffled if given a key. The last may be short."""
        rows = self.flatten() if key is None else self.shuffle(key)
        return [rows[part] for part in cut(self.count, size)]

    def split_by_episode(self) -> list[Self]:
        """A batch for each episode, in order of appearance, with its rows in order of `t`."""
        numbers = runs.by_first_row(episodes.label(self._columns, self.shape))
        order = np.lexsort((np.ravel(self.get("t", numbers)), numbers))
        host, sizes = jax.device_get(self.flatten()), np.bincount(numbers)
        return [jax.device_put(host[rows]) for rows in np.split(order, sizes.cumsum())[:-1]]

    def rows(self) -> Iterator[dict[str, PyTree]]:
        """Each row as a dict of NumPy values."""
        host = jax.device_get(self.flatten()._columns)
        for row in range(self.count):
            yield jax.tree.map(operator.itemgetter(row), host)

    def columns(self, keys: Iterable[str]) -> list[PyTree]:
        return [self[name] for name in keys]

    def env_steps(self) -> int:
        return self.count

    def agent_steps(self) -> int:
        return self.count

    def size_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self))

    def to_arrow(self) -> pa.Table:
        """A column for each column: arrays as lists of fixed size, and mappings as structs."""
        return _tables().to_arrow(self.flatten()._columns, self._labels)

    def to_pandas(self) -> pd.DataFrame:
        """A column for each number: `obs_0`, `obs_1`, or `obs/position_0` within a mapping."""
        return _tables().to_pandas(self.flatten()._columns, self._labels)

    @classmethod
    def from_arrow(
        cls,
        table: pa.Table,
        columns: Mapping[str, Json] | None = None,
        *,
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """From a table like `to_arrow`'s or `to_pandas`'s. The options are `read_batch`'s."""
        return cls(*_tables().from_arrow(table, columns or {}, labels or {}))

    @classmethod
    def from_pandas(
        cls,
        frame: pd.DataFrame,
        columns: Mapping[str, Json] | None = None,
        *,
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """From a frame like `to_arrow`'s or `to_pandas`'s. The options are `read_batch`'s."""
        return cls(*_tables().from_pandas(frame, columns or {}, labels or {}))

    def keys(self) -> KeysView[str]:
        return self._columns.keys()

    def values(self) -> ValuesView[PyTree]:
        return self._columns.values()

    def items(self) -> ItemsView[str, PyTree]:
        return self._columns.items()

    def get(self, name: str, default: PyTree = None) -> PyTree:
        return self._columns.get(name, default)

    def __getitem__(self, key: str | builtins.slice | jax.Array | np.ndarray) -> PyTree:
        """A column by name, or the rows that a slice, a mask or an array of numbers selects."""
        if isinstance(key, str):
            if key not in self._columns:
                raise KeyError(messages.unknown("column", key, self._columns))
            return self._columns[key]
        if not isinstance(key, slice) and getattr(key, "ndim", 0) != 1:
            raise TypeError(f"Index a batch with a name, a slice or a 1-D array, not {key!r}.")
        if isinstance(key, np.ndarray | jax.Array) and not isinstance(key, jax.core.Tracer):
            rows = np.asarray(key)  # JAX would clamp them
            if rows.dtype != bool and np.any((rows < -self.count) | (rows >= self.count)):
                raise IndexError(f"A row's number is out of range for {self.count} rows.")
        return jax.tree.map(lambda x: x[key], self.flatten())

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"SampleBatch({', '.join(self._columns)})"

    def _first_rows(self) -> jax.Array:
        """For each flattened row, its episode's first row, as columns other than `eps_id` tell."""
        starts = episodes.starts(self._columns, self.shape, jnp)
        return jax.lax.cummax(jnp.where(starts, jnp.arange(self.count, dtype=jnp.int32), 0))

    def _measure(self) -> tuple[str, tuple[int, ...]]:
        """The column that decides the batch's shape, and that shape."""
        for name in (*schema.SCALARS, *self._columns):
            for leaf in jax.tree.leaves(self._columns.get(name)):
                return name, leaf.shape if name in schema.SCALARS else leaf.shape[:1]
        return "", (0,)

    def tree_flatten_with_keys(self) -> Flattened:
        children = [(jax.tree_util.DictKey(name), x) for name, x in self._columns.items()]
        return children, (tuple(self._columns), tuple(self._labels.items()))

    @classmethod
    def tree_unflatten(cls, static: Static, columns: Sequence[PyTree]) -> Self:
        batch = object.__new__(cls)
        batch._columns, batch._labels = dict(zip(static[0], columns, strict=True)), dict(static[1])
        return batch


def cut(count: int, size: int) -> list[slice]:
    if size < 1:
        raise ValueError(f"A minibatch's size must be at least 1, not {size}.")
    return [slice(start, start + size) for start in range(0, count, size)]


def join(parts: Sequence[Mapping[str, SampleBatch]]) -> dict[str, tuple[dict[str, PyTree], Labels]]:
    """For each policy, the columns of all parts end to end, and their labels."""
    batches = [x for part in parts for x in part.values() if x.keys()]
    for number, part in enumerate(parts):
        if any(len(x.shape) > 1 and "eps_id" not in x and "t" not in x for x in part.values()):
            raise ValueError(
                f"Batch {number} has two leading axes and no eps_id or t, so its episodes would "
                "run together. Add one of those columns, or flatten it first."
            )
    is_unnamed = all("t" in x and not x.keys() & {*schema.IDS} for x in batches)
    needs_ids = is_unnamed and any(len(x.shape) > 1 for x in batches)
    united = {
        policy: labels.unite([x[policy].labels for x in parts if policy in x and x[policy].keys()])
        for part in parts
        for policy in part
    }

    def table(policy: str, batch: SampleBatch) -> dict[str, PyTree]:
        ids = {"eps_id": batch._first_rows()} if needs_ids and batch.keys() else {}
        return labels.renumber(batch.merge_axes()._columns | ids, batch.labels, united[policy])

    joined = concat.join([{k: table(k, x) for k, x in part.items()} for part in parts])
    return {policy: (columns, united[policy]) for policy, columns in joined.items()}


def _tables() -> ModuleType:
    from jaxrl.batch import conversion  # pandas and Arrow take a while to import

    return conversion
