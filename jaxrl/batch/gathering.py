"""Builds a batch's columns from a table's, as a plan says."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from jaxrl._core import messages
from jaxrl._core.types import Cells, Json, PyTree
from jaxrl.batch import plans, schema
from jaxrl.tables import arrow, cells, choices, headers
from jaxrl.tables.errors import RowError
from jaxrl.tables.headers import Found
from jaxrl.tables.notation import Notation, with_whole_words

GivenLabels = Mapping[str, Sequence[str]]
"""By a table's header or a batch's cell, the words that stand for 0, 1 and so on."""

_PLAIN_NUMBER = r"^[-+\d.,\s]+$"


class Gathered(NamedTuple):
    """NumPy columns, with ids as they were logged.

    Attributes:
      labels: as `SampleBatch.labels`.
      numbers: the table's columns that were read as quantities, by header.
    """

    columns: dict[str, PyTree]
    labels: dict[str, tuple[str, ...]]
    numbers: dict[str, PyTree]


class Gatherer:
    """Reads the blocks of one table. `left_out` names the unknown columns that hold no numbers."""

    def __init__(self, plan: plans.Plan, labels: GivenLabels) -> None:
        self.plan, self.left_out = plan, set[str]()
        self._given = _by_header(labels, plan)
        self._has_choices: dict[str, bool] = {}

    def gather(self, raw: Mapping[str, Cells], notation: Notation | None = None) -> Gathered:
        """From columns of lists, Arrow arrays or NumPy arrays, by their headers."""
        result, notation = Gathered({}, {}, {}), notation or Notation()
        for name, source in self.plan.items():
            if name in schema.KNOWN:
                result.columns[name] = self._build([name], source, raw, notation, result)
            elif name not in self.left_out:
                try:
                    column = self._build([name], source, raw, notation, result)
                except ValueError:
                    column = None
                if _fits(column):
                    result.columns[name] = column
                else:
                    self.left_out.add(name)
        return result

    def _build(
        self,
        path: list[str],
        source: Json,
        raw: Mapping[str, Cells],
        notation: Notation,
        result: Gathered,
    ) -> PyTree:
        if isinstance(source, dict):
            return {k: self._build([*path, k], x, raw, notation, result) for k, x in source.items()}
        if not isinstance(source, Found):
            return np.full(max(map(len, raw.values())), source)
        parts = []
        for number, header in enumerate(source.headers):
            values = raw[header]
            if isinstance(values, pa.DictionaryArray) and arrow.is_text(values.dictionary):
                self._given.setdefault(
                    header, tuple(values.dictionary.to_pylist())
                )  # pandas' order
            is_words = isinstance(values, list) and values and isinstance(values[0], str)
            if is_words or isinstance(values, pa.DictionaryArray):
                values = cells.as_arrow(values)
            if path[0] in schema.IDS:
                parts.append(cells.ids(header, values))
            elif path[0] in schema.VECTORS and (labels := self._labels(header, values)):
                parts.append(choices.encode(header, values.cast(pa.large_string()), labels))
                result.labels[plans.cell_names(path, source.shape or ())[number]] = labels
            else:
                parts.append(_quantities(path[0], header, values, notation))
                result.numbers[header] = parts[-1]
        if source.shape is None:
            return parts[0]
        if any(isinstance(part, dict) or part.ndim > 1 for part in parts):
            raise ValueError(f"Each of the columns {list(source.headers)} needs one number a row.")
        return np.stack(parts, axis=1).reshape(len(parts[0]), *source.shape)

    def _labels(self, header: str, values: Cells) -> tuple[str, ...] | None:
        if not isinstance(values, pa.Array) or not arrow.is_text(values):
            if header in self._given:
                raise ValueError(f"{header} was given labels, but it does not hold text.")
            return None
        if header in self._given:
            return self._given[header]
        if header not in self._has_choices:
            self._has_choices[header] = choices.are_choices(values)
        return choices.labels_of(header, values) if self._has_choices[header] else None


def _quantities(name: str, header: str, values: Cells, notation: Notation) -> PyTree:
    is_text = isinstance(values, pa.Array) and arrow.is_text(values)
    if is_text and name in (*schema.ENDS, "diverged"):
        values = with_whole_words(values)
    try:
        numbers = cells.numbers(header, values, notation)
    except RowError as error:
        if is_text and name in schema.VECTORS and not arrow.matches(values, _PLAIN_NUMBER).any():
            hint = "If the column holds choices, list its labels."
            raise RowError(error.row, f"{error.cause} {hint}") from None
        raise
    if name == "action_prob" and "%" in header:
        return numbers if is_text and arrow.matches(values, "%").any() else numbers / 100
    return numbers


def _by_header(labels: GivenLabels, plan: plans.Plan) -> dict[str, tuple[str, ...]]:
    """Those for a cell of `obs` hold for that cell of `new_obs` too."""
    if not labels:
        return {}
    vectors = {name: plan[name] for name in schema.VECTORS if name in plan}
    cell_of: dict[str, str] = {}
    for path, source in jax.tree.leaves_with_path(vectors, lambda x: isinstance(x, Found)):
        if isinstance(source, Found):
            names = plans.cell_names([str(key.key) for key in path], source.shape or ())
            cell_of |= dict(zip(source.headers, names, strict=True))
    by_cell = {}
    for name, own in labels.items():
        found = headers.find(name, tuple(cell_of))
        cell = cell_of[found.headers[0]] if found and found.shape is None else name
        if cell not in cell_of.values():
            raise ValueError(messages.unknown("observed or chosen column", name, cell_of))
        by_cell[cell.removeprefix("new_")] = choices.check(name, own)
    stems = {header: cell.removeprefix("new_") for header, cell in cell_of.items()}
    return {header: by_cell[stem] for header, stem in stems.items() if stem in by_cell}


def _fits(column: PyTree) -> bool:
    """Whether there are arrays, and JAX keeps their integers exactly."""
    arrays = jax.tree.leaves(column)
    integers = (x for x in arrays if x.dtype.kind in "iu")
    return bool(arrays) and all(
        np.array_equal(x, x.astype(jax.dtypes.canonicalize_dtype(x.dtype))) for x in integers
    )
