"""An array that grows by a block at a time, and never holds its rows twice."""

import numpy as np


class GrowingArray:
    """Joining a list of blocks would double the peak. Use `array` after the last `extend`."""

    def __init__(self, first: np.ndarray) -> None:
        self.array, self._is_own = first, False

    def extend(self, block: np.ndarray) -> None:
        if block.shape[1:] != self.array.shape[1:]:
            raise ValueError(f"Rows of the shapes {self.array.shape[1:]} and {block.shape[1:]}.")
        kind, start = np.result_type(self.array, block), len(self.array)
        if not self._is_own or kind != self.array.dtype:
            self.array, self._is_own = np.array(self.array, kind, order="C"), True
        self.array.resize((start + len(block), *block.shape[1:]), refcheck=False)
        self.array[start:] = block
