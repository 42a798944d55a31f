"""Makes and opens RLlib's compressed columns: base64 of an LZ4 frame of a pickle.

The pickle gets no name from NumPy, whose own constructors will make objects out of raw bytes.
It gets the stand-ins here, which only record their arguments.
"""

import base64
import dataclasses
import io
import pickle
import pickletools
import re
from typing import Any

import lz4.frame
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.logs.chunks import Source

_MAGIC = "BCJNG"  # an LZ4 frame's first bytes, in base64
_LARGEST = 2**30


def is_packed(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_MAGIC)


def pack(value: PyTree) -> str:
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, 5))).decode()


def unpack(name: str, text: str, source: Source) -> PyTree:
    """Arrays and numbers, in lists and dicts. A tuple of arrays gets the keys "0", "1", ..."""
    try:
        data = _decompress(base64.b64decode(text, validate=True), source)
        # The unpickler allocates whatever a length or a slot's number asks for, unchecked.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
                raise ValueError("Its pickle is damaged.")
        return _plain(_Unpickler(io.BytesIO(data)).load(), source, set())
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(f"The compressed {name} cannot be read. {error}") from error


def number_type(code: Any) -> np.dtype:
    if not isinstance(code, str) or not re.fullmatch(r"[<>|=]?[biuf]\d+", code):
        raise ValueError(f"It holds an array of {code!r}, not of numbers.")
    return np.dtype(code)


def _decompress(frame: bytes, source: Source) -> bytes:
    declared = lz4.frame.get_frame_info(frame)["content_size"]
    source.spend(declared)
    if declared <= _LARGEST:
        reader = lz4.frame.LZ4FrameDecompressor()
        # No frame holds more than 255 times its size.
        most = declared or min(_LARGEST, source.bytes_left, 255 * len(frame))
        data: bytes = reader.decompress(frame, most + 1)
        source.spend(len(data) - declared)
        if reader.eof:
            return data
        if len(data) <= _LARGEST:
            raise ValueError("Its LZ4 frame is cut short or damaged.")
    raise ValueError(f"It would decompress to more than {_LARGEST:,} bytes, a column's limit.")


class _Type:
    def __init__(self, code: str, *_: object) -> None:
        self.order, self.code = "=", code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]


@dataclasses.dataclass
class _Array:
    """The arguments of NumPy's `_frombuffer`. A transposed array has `axes`, and the order "K"."""

    data: Any = None
    kind: Any = None
    shape: Any = ()
    order: Any = "C"
    axes: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, self.shape, self.kind, is_fortran, self.data = state
        self.order = "F" if is_fortran else "C"


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """A new function each time, since a pickle can set the attributes of what it is given."""
        match module.replace("._core", ".core"), name:
            case "numpy", "dtype":
                return lambda *arguments: _Type(*arguments)
            case "numpy", "ndarray":
                return None
            case "numpy.core.multiarray", "_reconstruct":
                return lambda *_: _Array()
            case "numpy.core.multiarray", "scalar":
                return lambda kind, data: _Array(data, kind)
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _Array(*arguments)
            case "collections", "OrderedDict":
                return lambda *items: dict(*items)
        raise ValueError(f"Its pickle names {module}.{name}, and only NumPy arrays are allowed.")


def _to_numpy(array: _Array) -> np.ndarray:
    values = np.frombuffer(array.data, number_type(array.kind.order + array.kind.code))
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    shaped = native.reshape(array.shape, order="F" if array.order == "F" else "C")
    return shaped if array.axes is None else shaped.transpose(array.axes)


def _plain(value: PyTree, source: Source, seen: set[int]) -> PyTree:
    """A pickle may name one object many times over, so repeats count as more data."""
    if isinstance(value, _Array) and value.kind.code.startswith("O"):
        return _plain(value.data, source, seen)
    is_repeat = id(value) in seen
    if isinstance(value, _Array):
        seen.add(id(value))
        array = _to_numpy(value)
        source.spend(array.nbytes if is_repeat else 0)
        return array
    if isinstance(value, dict | list | tuple) and value:
        if is_repeat:
            raise ValueError("Its pickle holds one container in several places.")
        seen.add(id(value))
    if isinstance(value, list):
        return [_plain(item, source, seen) for item in value]
    if isinstance(value, dict | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {str(key): _plain(item, source, seen) for key, item in items}
    if isinstance(value, int | float | str | None):
        return value
    raise ValueError(f"Its pickle holds a {type(value).__name__}, not an array.")
