"""Moves data between XLA's layout, a row per example, and the kernel's, a lane per example.

Rows are cut into tiles of up to one vector's width, and each tile is transposed in registers
by rounds of shuffles. That is several times faster than gather and scatter instructions.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from jaxrl.fuse.graph import BOOL
from jaxrl.fuse.ir import Writer, scalar_type

_BYTE = np.dtype(np.uint8)


def load(
    w: Writer, rows: str, dtype: np.dtype, size: int, wanted: Collection[int]
) -> dict[int, str]:
    """Vectors for at least the `wanted` columns of the `size`-wide rows at the pointer `rows`."""
    if dtype == BOOL:
        return {
            column: w.let(f"icmp ne {w.vector_type(_BYTE)} {value}, zeroinitializer")
            for column, value in load(w, rows, _BYTE, size, wanted).items()
        }
    columns: dict[int, str] = {}
    for tile in _tiles(size, w.width):
        if not any(column in wanted for column in tile):
            continue
        length, addresses = _pieces(w, rows, dtype, size, tile)
        parts = [w.let(f"load {_type(length, dtype)}, ptr {at}, align 1") for at in addresses]
        while length < w.width:
            parts = _pick(w, _type(length, dtype), _neighbours(parts), range(2 * length))
            length *= 2
        for _ in range(len(tile).bit_length() - 1):
            parts = [
                part
                for parity in (0, 1)
                for part in _pick(
                    w, w.vector_type(dtype), _neighbours(parts), range(parity, 2 * w.width, 2)
                )
            ]
        columns.update(zip(tile, parts, strict=True))
    return columns


def store(w: Writer, rows: str, dtype: np.dtype, columns: Sequence[str]) -> None:
    """Writes the vectors `columns` to the rows at the pointer `rows`."""
    vector = w.vector_type(dtype)
    if dtype == BOOL:
        widened = [w.let(f"zext {vector} {x} to {w.vector_type(_BYTE)}") for x in columns]
        return store(w, rows, _BYTE, widened)
    interleaved = [lane + side for lane in range(w.width) for side in (0, w.width)]
    for tile in _tiles(len(columns), w.width):
        parts, half = [columns[column] for column in tile], len(tile) // 2
        for _ in range(len(tile).bit_length() - 1):
            parts = [
                w.shuffle(vector, first, second, picks)
                for first, second in zip(parts[:half], parts[half:], strict=True)
                for picks in (interleaved[: w.width], interleaved[w.width :])
            ]
        length, addresses = _pieces(w, rows, dtype, len(columns), tile)
        for number, address in enumerate(addresses):
            part, start = divmod(number * length, w.width)
            piece = w.shuffle(vector, parts[part], "poison", range(start, start + length))
            w.do(f"store {_type(length, dtype)} {piece}, ptr {address}, align 1")
    return None


def _tiles(size: int, width: int) -> Iterator[range]:
    """Covers a row with runs of columns whose lengths are powers of two, up to `width`."""
    start = 0
    while start < size:
        length = min(width, 1 << ((size - start).bit_length() - 1))
        yield range(start, start + length)
        start += length


def _pieces(w: Writer, rows: str, dtype: np.dtype, size: int, tile: range) -> tuple[int, list[str]]:
    """The length and addresses of a tile's pieces in memory: whole vectors if it has no gaps."""
    length, stride = (w.width, w.width) if len(tile) == size else (len(tile), size)
    offsets = range(tile.start, size * w.width, stride)
    element = scalar_type(dtype)
    return length, [w.let(f"getelementptr {element}, ptr {rows}, i64 {i}") for i in offsets]


def _type(length: int, dtype: np.dtype) -> str:
    return f"<{length} x {scalar_type(dtype)}>"


def _neighbours(parts: Sequence[str]) -> list[tuple[str, str]]:
    return list(zip(parts[::2], parts[1::2], strict=True))


def _pick(w: Writer, vector: str, pairs: Sequence[tuple[str, str]], picks: range) -> list[str]:
    return [w.shuffle(vector, first, second, picks) for first, second in pairs]
