"""The kernel of a function on a grid. A thread takes a band of tiles at a time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jaxrl.fuse import handler, survey, transpose
from jaxrl.fuse.emit import emit
from jaxrl.fuse.graph import INDEX, Nodes
from jaxrl.fuse.interpret import interpret
from jaxrl.fuse.ir import Writer
from jaxrl.fuse.kernel import Plan
from jaxrl.fuse.program import Program
from jaxrl.fuse.schedule import schedule
from jaxrl.fuse.shared import Shared
from jaxrl.fuse.simplify import Builder, pack


def tile(lanes: int) -> tuple[int, int]:
    """Its rows and columns."""
    rows = 4 if lanes >= 16 else 2
    return rows, lanes // rows


def source(program: Program, bands: int, across: int, lanes: int) -> str:
    """LLVM IR for grids of `bands` by `across` tiles. Its result has a row for each band."""
    w, plan, (height, width) = Writer(lanes), _plan(program), tile(lanes)
    (cell,) = program.outputs
    run = width * cell.size * cell.dtype.itemsize  # the bytes of a tile's row
    cells = w.let(f"alloca [{height * run} x i8], align 64")
    example, band = (w.let(f"{op} i64 %row, {bands}") for op in ("udiv", "urem"))
    for place, kind in enumerate(program.inputs[2:]):
        own = w.let(f"urem i64 {example}, {handler.length(w, '%args', place)}")
        data, size = handler.data(w, "%args", place), kind.size * kind.dtype.itemsize
        w.do(f"%shared{place} = getelementptr [{size} x i8], ptr {data}, i64 {own}")
    result, layout = handler.data(w, "%rets", 0), f"[{height} x [{across} x [{run} x i8]]]"
    scratch = 0

    def one_tile(column: str) -> None:
        nonlocal scratch
        inside = np.indices((height, width)).reshape(2, -1)
        indices = [*map(_indices, (w, w), (band, column), (height, width), inside)]

        def load(_: int, array: Nodes, wanted: set[int]) -> dict[int, str]:
            return dict(enumerate(indices))

        def store(_: int, array: Nodes, columns: Sequence[str]) -> None:
            transpose.store(w, cells, cell.dtype, columns)
            for i in range(height):
                start = w.let(f"getelementptr i8, ptr {cells}, i64 {i * run}")
                row = w.let(f"load <{run} x i8>, ptr {start}, align 1")
                address = w.let(
                    f"getelementptr {layout}, ptr {result}, i64 %row, i64 {i}, i64 {column}"
                )
                w.do(f"store <{run} x i8> {row}, ptr {address}, align 1")

        scratch = emit(w, plan, load, store)

    w.loop("0", str(across), one_tile)
    return handler.around(w, scratch, 1, across * len(plan.schedule))


def _plan(program: Program) -> Plan:
    survey.check(program.jaxpr)
    g = Builder()
    index = pack((g.source("input", INDEX, (0, axis), g.root) for axis in range(2)), (2,))
    tables = (Shared(g, i, x.shape, x.dtype) for i, x in enumerate(program.inputs[2:]))
    with np.errstate(all="ignore"), g.real_numbers(False):
        (result,) = interpret(g, program.jaxpr, index[0, ...], index[1, ...], *tables)
    return Plan({0: index}, {0: result}, {}, {}, schedule([(x, None) for x in result.flat]))


def _indices(w: Writer, number: str, side: int, inside: np.ndarray) -> str:
    """Each lane's row or column, in the tile of that number."""
    first = w.spread(INDEX, w.let(f"trunc i64 {w.let(f'mul i64 {number}, {side}')} to i32"))
    return w.let(f"add {w.vector_type(INDEX)} {first}, {w.vector(INDEX, map(str, inside))}")
