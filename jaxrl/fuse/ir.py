"""Writes the text of one LLVM function over vectors of a fixed width."""

import itertools
from collections.abc import Iterable

import numpy as np


def scalar_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def splat(value: np.generic) -> str:
    """A vector with the NumPy scalar `value` in every lane."""
    is_float = value.dtype.kind == "f"
    literal = f"0x{np.float64(value).view(np.uint64):016X}" if is_float else int(value)
    return f"splat ({scalar_type(value.dtype)} {literal})"


class Writer:
    """The body of a function so far, and the declarations that it needs."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = ""
        self._numbers = itertools.count()
        self.begin("entry")

    def vector_type(self, dtype: np.dtype) -> str:
        return f"<{self.width} x {scalar_type(dtype)}>"

    def fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def begin(self, block: str) -> None:
        self.block = block
        self.lines.append(f"{block}:")

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        """Writes an instruction, and returns the name of its value."""
        name = self.fresh()
        self.do(f"{name} = {instruction}")
        return name

    def call(self, result_type: str, function: str, arg_type: str, *args: str) -> str:
        """Calls a function from outside the module, all of whose arguments have one type."""
        signature = ", ".join([arg_type] * len(args))
        self.declarations[f"declare {result_type} @{function}({signature})"] = None
        operands = ", ".join(f"{arg_type} {arg}" for arg in args)
        return self.let(f"call {result_type} @{function}({operands})")

    def function(self, signature: str) -> str:
        """The finished function, and the declarations that it needs."""
        body = [f"define {signature} {{", *self.lines, "  ret void", "}"]
        return "\n".join([*body, *self.declarations, ""])

    def shuffle(self, vector_type: str, first: str, second: str, picks: Iterable[int]) -> str:
        """The elements at `picks` in the concatenation of two vectors."""
        mask = [f"i32 {pick}" for pick in picks]
        return self.let(
            f"shufflevector {vector_type} {first}, {vector_type} {second}, "
            f"<{len(mask)} x i32> <{', '.join(mask)}>"
        )
