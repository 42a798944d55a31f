"""Arrow tables from other people's files, made safe to look into."""

import json
import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LISTS = pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray
_NAME, _NOTES = b"ARROW:extension:name", b"ARROW:extension:metadata"


def defused(table: pa.Table) -> pa.Table:
    """The table with each extension type that Python code defines, at any depth, as its storage.

    Such a type runs that code when a cell is read, and Ray registers one that unpickles the cell.
    The result is what Arrow reads if no such type is registered.
    """
    schema = pa.schema(map(_defused_field, table.schema), table.schema.metadata)
    if schema.equals(table.schema, check_metadata=True):
        return table
    columns = [
        pa.chunked_array([chunk.view(field.type) for chunk in column.chunks], field.type)
        for field, column in zip(schema, table.columns, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def columns_of(table: pa.Table) -> dict[str, pa.Array]:
    """The columns that have names, by name."""
    columns = {}
    for field, chunks in zip(table.schema, table.columns, strict=True):
        if field.name in columns:
            raise ValueError(f"Two columns are called {field.name!r}.")
        if field.name:
            columns[field.name] = shaped(field, chunks.combine_chunks())
    return columns


def fields_of(struct: pa.StructArray) -> dict[str, pa.Array]:
    return {x.name: shaped(x, part) for x, part in zip(struct.type, struct.flatten(), strict=True)}


def shaped(field: pa.Field, array: pa.Array) -> pa.Array:
    """Ray stores a tensor as a flat list, with its shape in the field. This nests it again."""
    shape = (field.metadata or {}).get(_NOTES, b"")
    if isinstance(array, LISTS) and re.fullmatch(rb"\[\d+(, ?\d+)+\]", shape):
        full_shape, flat = (len(array), *json.loads(shape)), array.flatten()
        if not array.null_count and len(flat) == math.prod(full_shape):
            return nest(flat, full_shape)
    return array


def nest(flat: pa.Array, shape: Sequence[int]) -> pa.Array:
    """`shape[0]` rows of nested lists."""
    for axis in reversed(range(1, len(shape))):
        if shape[axis]:
            flat = pa.FixedSizeListArray.from_arrays(flat, shape[axis])
        else:  # Parquet cannot read back a fixed size of 0
            flat = pa.ListArray.from_arrays(np.zeros(math.prod(shape[:axis]) + 1, np.int32), flat)
    return flat


def is_text(array: pa.Array | pa.ChunkedArray) -> bool:
    return array.type in (pa.string(), pa.large_string())


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells hold a match of the regular expression, which is in RE2's syntax."""
    return to_mask(pc.match_substring_regex(text, pattern))


def to_mask(flags: pa.Array) -> np.ndarray:
    """Booleans for NumPy, in which null is false."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def repeated_bytes(array: pa.Array) -> int:
    """The size of the text in dictionary arrays, at any depth, once each repeat is written out."""
    if isinstance(array, pa.ExtensionArray):
        return repeated_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(map(repeated_bytes, array.flatten()))
    if isinstance(array, LISTS | pa.ListViewArray | pa.LargeListViewArray):
        return repeated_bytes(array.values)
    if not isinstance(array, pa.DictionaryArray):
        return 0
    if is_text(array.dictionary) or array.dictionary.type in (pa.binary(), pa.large_binary()):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py()
    is_flat = pa.types.is_primitive(array.dictionary.type)
    return len(array) * (
        8 if is_flat else array.dictionary.nbytes + repeated_bytes(array.dictionary)
    )


def _defused_field(field: pa.Field) -> pa.Field:
    kind = field.type
    if isinstance(kind, pa.ExtensionType):
        notes = {_NAME: kind.extension_name, _NOTES: kind.__arrow_ext_serialize__()}
        field = field.with_metadata(notes)
    # With this name, a column that is passed through would be unpickled by its next reader.
    if b"pickle" in (field.metadata or {}).get(_NAME, b""):
        field = field.remove_metadata()
    return field.with_type(_defused_type(kind))


def _defused_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        storage = _defused_type(kind.storage_type)
        is_safe = not isinstance(kind, pa.ExtensionType) and storage == kind.storage_type
        return kind if is_safe else storage
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _defused_type(kind.value_type), kind.ordered)
    before = [kind.field(number) for number in range(kind.num_fields)]
    fields = [_defused_field(field) for field in before]
    if all(a.equals(b, check_metadata=True) for a, b in zip(before, fields, strict=True)):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(fields[0])
    raise ValueError(f"A column holds Python objects in {kind}, which cannot be read safely.")
