"""An ONNX graph under construction."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from jax.typing import DTypeLike
from onnx import helper, numpy_helper

_OPSET, _IR_VERSION = 18, 8  # those of ONNX 1.13, so that old runtimes can load the model


class Tensor(NamedTuple):
    """A tensor [rows, *shape]. Every other value is a constant, which all rows share."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


Value: TypeAlias = Any
"""A `Tensor`, the name of one, or a constant array."""


class Graph:
    def __init__(self, sources: list[Tensor]) -> None:
        self._sources = sources
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(self, op: str, *inputs: Value, **attributes: Any) -> str:
        """Adds a node, and returns the name of its result."""
        name = f"{op}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, [*map(self._name, inputs)], [name], **attributes))
        return name

    def reshape(self, x: Value, shape: tuple[int, ...]) -> str:
        if isinstance(x, Tensor) and x.shape == shape:
            return x.name
        return self("Reshape", x, integers(0, *shape))  # 0 keeps the number of rows

    def cast(self, x: Value, dtype: DTypeLike) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def rows(self, x: Value) -> Tensor:
        """A constant, repeated for each row."""
        if isinstance(x, Tensor):
            return x
        x, count = np.asarray(x), self("Shape", self._sources[0], end=1)
        shape = self("Concat", count, integers(*x.shape), axis=0) if x.ndim else count
        return Tensor(self("Expand", x[None], shape), x.shape, x.dtype)

    def model(self, results: dict[str, Value]) -> onnx.ModelProto:
        def declare(x: Tensor) -> onnx.ValueInfoProto:
            kind = helper.np_dtype_to_tensor_dtype(x.dtype)
            return helper.make_tensor_value_info(x.name, kind, ["rows", *x.shape])

        tensors = {name: self.rows(x) for name, x in results.items()}
        nodes = self._nodes + [
            helper.make_node("Identity", [x.name], [k]) for k, x in tensors.items()
        ]
        inputs = list(map(declare, self._sources))
        outputs = [declare(x._replace(name=name)) for name, x in tensors.items()]
        return helper.make_model(
            helper.make_graph(nodes, "policy", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="jaxrl",
        )

    def _name(self, value: Value) -> str:
        if isinstance(value, str | Tensor):
            return value if isinstance(value, str) else value.name
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)
