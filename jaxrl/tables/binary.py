"""Loads a whole Parquet or Arrow file, and reports each size before it is decompressed."""

import struct
from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from jaxrl.tables import arrow

Spend = Callable[[int], None]
"""Takes a number of bytes that are about to be allocated, and raises if that is too many."""

_NARROWEST = 4  # bytes that Parquet decodes a value into
_FEW_ROWS = 64
_MAGIC = b"ARROW1\0\0"


def load_parquet(stream: IO[bytes], spend: Spend) -> pa.Table:
    description = pq.read_metadata(stream)
    leaves = [description.schema.column(i) for i in range(description.num_columns)]
    encodings: dict[int, set[str]] = {number: set() for number in range(len(leaves))}
    for group in map(description.row_group, range(description.num_row_groups)):
        for number, leaf in enumerate(leaves):
            part, width = group.column(number), max(_NARROWEST, leaf.length)
            spend(max(part.total_uncompressed_size, width * part.num_values))
            encodings[number].update(part.encodings)

    # Repeated text is stored once, so its size shows only when its dictionary has been read.
    text = [i for i, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY"]
    deltas = [i for i in text if any(name.startswith("DELTA") for name in encodings[i])]
    dictionaries = [number for number in text if number not in deltas]
    file = pq.ParquetFile(stream, read_dictionary=dictionaries, page_checksum_verification=True)
    if deltas:  # they repeat prefixes, so they are counted in a first pass, a few rows at a time
        for rows in file.reader.iter_batches(_FEW_ROWS, range(file.num_row_groups), deltas):
            spend(rows.nbytes)
    # Group by group, as Arrow cannot nest the dictionaries of several.
    groups = [file.read_row_group(number) for number in range(file.num_row_groups)]
    table = _accounted(pa.concat_tables(groups or [file.schema_arrow.empty_table()]), spend)
    for number, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            decoded = table.column(number).cast(_widest(field.type.value_type))
            table = table.set_column(number, field.name, decoded)
    return table


def load_ipc(stream: IO[bytes], spend: Spend) -> pa.Table:
    """Reads the file's messages in order, and not by its footer, which may list one many times."""
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("It is not an Arrow file.")
    for message in pa.ipc.MessageReader.open_stream(stream):
        try:
            spend(sum(_declared_sizes(message)))
        except struct.error:
            raise ValueError("It is a damaged Arrow file.") from None
    stream.seek(len(_MAGIC))
    table = pa.ipc.open_stream(stream).read_all()
    table.validate(full=True)
    return _accounted(table, spend)


def _accounted(table: pa.Table, spend: Spend) -> pa.Table:
    table = arrow.defused(table)
    spend(sum(arrow.repeated_bytes(chunk) for column in table.columns for chunk in column.chunks))
    return table


def _widest(kind: pa.DataType) -> pa.DataType:
    return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(kind, kind)


def _declared_sizes(message: pa.ipc.Message) -> Iterator[int]:
    """The decompressed size of each buffer. Arrow has no call for this, so it reads Message.fbs."""
    if message.type == "schema":
        return
    data = message.metadata.to_pybytes()
    batch = _field(data, _follow(data, 0), 2)
    if message.type == "dictionary":
        batch = _field(data, batch, 1)
    nodes, buffers, is_compressed = (_field(data, batch, number) for number in (1, 2, 3))
    # Nulls take no bytes at all, until they are turned into something else.
    yield from (max(0, nulls) for _, nulls in _pairs(data, nodes))
    for offset, size in _pairs(data, buffers):
        declared = (
            struct.unpack_from("<q", message.body, offset)[0] if is_compressed and size else 0
        )
        yield max(0, size, declared)


def _follow(data: bytes, place: int) -> int:
    return place + struct.unpack_from("<I", data, place)[0]


def _field(data: bytes, table: int, number: int) -> int:
    """Where a field of a FlatBuffers table points to, or 0 if it is absent."""
    layout = table - struct.unpack_from("<i", data, table)[0]
    slot, (size,) = 4 + 2 * number, struct.unpack_from("<H", data, layout)
    offset = struct.unpack_from("<H", data, layout + slot)[0] if slot < size else 0
    return offset and _follow(data, table + offset)


def _pairs(data: bytes, vector: int) -> Iterator[tuple[int, ...]]:
    count = vector and struct.unpack_from("<I", data, vector)[0]
    return struct.iter_unpack("<qq", data[vector + 4 : vector + 4 + 16 * count])
