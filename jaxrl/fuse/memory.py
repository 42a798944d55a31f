"""LLVM instructions for tables, in a block's scratch memory, and for arrays of constants."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from jaxrl.fuse import elimination
from jaxrl.fuse.graph import BOOL, INDEX, Node
from jaxrl.fuse.ir import Writer, scalar_type

OPS = frozenset(
    {"table", "column", "store", "load", "list", "eliminate", "row", "constant", "gather"}
)
ALIGNMENT = 64
"""Of `%scratch`, and of each table in it."""


class Memory:
    """Gives each table a place, with the columns of a row side by side."""

    def __init__(self, w: Writer, nodes: Iterable[Node]) -> None:
        self.w = w
        self.size = 0  # in bytes
        self._columns: dict[Node, list[Node]] = defaultdict(list)
        self._starts: dict[Node, int] = {}
        self._counts: dict[Node, str] = {}
        self._globals: dict[Node, str] = {}
        for node in nodes:
            if node.op == "column":
                self._columns[node.args[0]].append(node)

    def write(self, node: Node, name: Callable[[Node], str]) -> str:
        """Writes one of `OPS`, and returns the name of its value if it has one."""
        w, args = self.w, node.args

        def row(x: Node) -> str:
            return str(x.value) if x.is_const else name(x)

        match node.op:
            case "table":
                size = node.value.rows * self._stride(node)
                self._starts[node] = self._reserve(size)
                if node.value.is_cleared:
                    w.declarations["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
                    start = f"ptr align {ALIGNMENT} {self._at(self._starts[node])}"
                    w.do(f"call void @llvm.memset.p0.i64({start}, i8 0, i64 {size}, i1 false)")
            case "store":
                self._store(args[0], row(args[1]), args[2].dtype, name(args[2]))
            case "load":
                return self._load(args[0], row(args[1]), node.dtype)
            case "list":
                self._list(node)
            case "eliminate":
                self._eliminate(args[0], int(args[1].value))
            case "row":
                return self._index(args[0], row(args[1]), args[2].value)
            case "constant":
                return w.spread(node.dtype, self._element(args[0], row(args[1]), args[2].value))
            case "gather":
                return self._gather(args[0], name(args[1]))
        return ""

    def count(self, passes: Node) -> str:
        """How many passes a sweep has."""
        return str(passes.value) if passes.is_const else self._counts[passes]

    def entry(self, passes: Node, position: str) -> tuple[str, str]:
        """The number of a pass in a list, and the lanes that take it."""
        address = self._listed(passes, position)
        index = self.w.let(f"zext i32 {self.w.let(f'load i32, ptr {address}')} to i64")
        return index, self._load(passes.args[0], self._index(passes.args[1], index), BOOL)

    def _list(self, node: Node) -> None:
        """Notes the passes whose mask holds in any lane, without a jump that depends on them."""
        w, (column, ids) = self.w, node.args
        self._starts[node] = self._reserve(INDEX.itemsize * len(ids.value))

        def note(index: str, count: str) -> list[str]:
            w.do(f"store i32 {w.let(f'trunc i64 {index} to i32')}, ptr {self._listed(node, count)}")
            bits = w.let(f"load {self._bits}, ptr {self._address(column, self._index(ids, index))}")
            found = w.let(f"zext i1 {w.let(f'icmp ne {self._bits} {bits}, 0')} to i64")
            return [w.let(f"add i64 {count}, {found}")]

        (self._counts[node],) = w.loop("0", str(len(ids.value)), note, ("i64", "0"))

    def _eliminate(self, column: Node, n: int) -> None:
        dtype, count = _first_version(column).args[0].value.dtype, elimination.entries(n)
        spare = (self._at(self._reserve(count * size)) for size in (self._bytes(dtype), 8))
        elimination.write(self.w, dtype, n, self._address(column, "0"), *spare)

    def _listed(self, passes: Node, position: str) -> str:
        return self.w.let(
            f"getelementptr i32, ptr {self._at(self._starts[passes])}, i64 {position}"
        )

    def _load(self, column: Node, row: str, dtype: np.dtype) -> str:
        w, address = self.w, self._address(column, row)
        if dtype != BOOL:
            return w.let(f"load {w.vector_type(dtype)}, ptr {address}, align {self._align(dtype)}")
        bits = w.let(f"load {self._bits}, ptr {address}")
        if w.width < 8:
            bits = w.let(f"trunc i8 {bits} to i{w.width}")
        return w.let(f"bitcast i{w.width} {bits} to {w.vector_type(BOOL)}")

    def _store(self, column: Node, row: str, dtype: np.dtype, value: str) -> None:
        w, kind = self.w, self.w.vector_type(dtype)
        if dtype == BOOL:
            value, kind = w.let(f"bitcast {kind} {value} to i{w.width}"), self._bits
            value = w.let(f"zext i{w.width} {value} to i8") if w.width < 8 else value
        w.do(f"store {kind} {value}, ptr {self._address(column, row)}, align {self._align(dtype)}")

    def _address(self, column: Node, row: str) -> str:
        column = _first_version(column)
        (table,) = column.args
        field = self._columns[table].index(column) * self._bytes(table.value.dtype)
        start = self.w.let(f"getelementptr [{self._stride(table)} x i8], ptr %scratch, i64 {row}")
        return self.w.let(f"getelementptr i8, ptr {start}, i64 {self._starts[table] + field}")

    def _gather(self, data: Node, indices: str) -> str:
        w, last = self.w, str(len(data.value) - 1)

        def load(lane: int) -> str:
            index = w.let(f"extractelement {w.vector_type(INDEX)} {indices}, i32 {lane}")
            # A lane that is not running may hold any number.
            index = w.call("i32", "llvm.umin.i32", "i32", w.let(f"freeze i32 {index}"), last)
            return self._element(data, w.let(f"zext i32 {index} to i64"))

        return w.vector(data.value.dtype, map(load, range(w.width)))

    def _index(self, data: Node, row: str, position: int = 0) -> str:
        return self.w.let(f"zext i32 {self._element(data, row, position)} to i64")

    def _element(self, data: Node, row: str, position: int = 0) -> str:
        w, array = self.w, data.value
        if data not in self._globals:
            self._globals[data] = name = w.fresh("@data")
            escaped = "\\" + array.tobytes().hex("\\")
            kind = f"private constant [{array.nbytes} x i8]"
            w.declarations[f'{name} = {kind} c"{escaped}", align 8'] = None
        kind = "i8" if array.dtype == BOOL else scalar_type(array.dtype)
        address = w.let(
            f"getelementptr [{array[0].size} x {kind}], ptr {self._globals[data]}, "
            f"i64 {row}, i64 {position}"
        )
        value = w.let(f"load {kind}, ptr {address}")
        return w.let(f"trunc i8 {value} to i1") if array.dtype == BOOL else value

    def _reserve(self, size: int) -> int:
        start = self.size
        self.size += -(-size // ALIGNMENT) * ALIGNMENT
        return start

    def _at(self, offset: int) -> str:
        return self.w.let(f"getelementptr i8, ptr %scratch, i64 {offset}")

    def _stride(self, table: Node) -> int:
        return len(self._columns[table]) * self._bytes(table.value.dtype)

    def _bytes(self, dtype: np.dtype) -> int:
        return max(self.w.width // 8, 1) if dtype == BOOL else self.w.width * dtype.itemsize

    def _align(self, dtype: np.dtype) -> int:
        return min(self._bytes(dtype), ALIGNMENT)

    @property
    def _bits(self) -> str:
        """The type in memory of a boolean in each lane."""
        return f"i{8 * self._bytes(BOOL)}"


def _first_version(column: Node) -> Node:
    while column.op != "column":
        column = column.args[0] if column.args else column.value.init
    return column
