"""Writes the text of one LLVM function over vectors of a fixed width."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

_LONGEST_BLOCK = 1500  # instructions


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
        self.block, self._block_start = block, len(self.lines)
        self.lines.append(f"{block}:")

    def limit_block(self) -> None:
        """Ends the block if it is long, since LLVM's time grows with the square of its length."""
        if len(self.lines) - self._block_start > _LONGEST_BLOCK:
            following = self.fresh("more")
            # LLVM would join two blocks with a plain jump between them.
            self.do(f'callbr void asm "", ""() to label %{following} []')
            self.begin(following)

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

    def loop(
        self,
        start: str,
        stop: str,
        body: Callable[..., Sequence[str] | None],
        *carries: tuple[str, str],
    ) -> list[str]:
        """Writes `values = body(i, *values)` for each i64 in a range, and returns the last values.

        `carries` has the type and the first value of each.
        """
        before, (head, after) = self.block, map(self.fresh, ("loop", "after"))
        carries = (("i64", start), *carries)
        self.do(f"br i1 {self.let(f'icmp ult i64 {start}, {stop}')}, label %{head}, label %{after}")
        self.begin(head)
        line, names = len(self.lines), [self.fresh() for _ in carries]
        nexts = [*(body(*names) or ())]
        nexts.insert(0, self.let(f"add i64 {names[0]}, 1"))
        self.do(
            f"br i1 {self.let(f'icmp ult i64 {nexts[0]}, {stop}')}, label %{head}, label %{after}"
        )
        phis = [
            f"phi {kind} [{first}, %{before}], [{new}, %{self.block}]"
            for (kind, first), new in zip(carries, nexts, strict=True)
        ]
        self.lines[line:line] = [f"  {name} = {phi}" for name, phi in zip(names, phis, strict=True)]
        self.begin(after)
        return [self.let(phi) for phi in phis[1:]]

    def choose(self, condition: str, *branches: Callable[[], object]) -> None:
        """Writes the first branch for where an i1 holds, and any second for where it does not."""
        labels, after = [self.fresh("branch") for _ in branches], self.fresh("after")
        self.do(f"br i1 {condition}, label %{labels[0]}, label %{[*labels, after][1]}")
        for label, branch in zip(labels, branches, strict=True):
            self.begin(label)
            branch()
            self.do(f"br label %{after}")
        self.begin(after)

    def function(self, signature: str) -> str:
        """The finished function, and the declarations that it needs."""
        body = [f"define {signature} {{", *self.lines, "  ret void", "}"]
        return "\n".join([*body, *self.declarations, ""])

    def vector(self, dtype: np.dtype, scalars: Iterable[str]) -> str:
        """With `scalars` in its first lanes."""
        kind, result = self.vector_type(dtype), "poison"
        for lane, x in enumerate(scalars):
            result = self.let(
                f"insertelement {kind} {result}, {scalar_type(dtype)} {x}, i32 {lane}"
            )
        return result

    def spread(self, dtype: np.dtype, scalar: str) -> str:
        """A vector with `scalar` in every lane."""
        first = self.vector(dtype, [scalar])
        return self.shuffle(self.vector_type(dtype), first, "poison", [0] * self.width)

    def shuffle(self, vector_type: str, first: str, second: str, picks: Iterable[int]) -> str:
        """The elements at `picks` in the concatenation of two vectors."""
        mask = [f"i32 {pick}" for pick in picks]
        return self.let(
            f"shufflevector {vector_type} {first}, {vector_type} {second}, "
            f"<{len(mask)} x i32> <{', '.join(mask)}>"
        )
