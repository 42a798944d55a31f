"""The columns that have a meaning, and how a fault in one of their rows is reported."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

DEFAULT_POLICY_ID = "default_policy"
ID_MASK = 2**31 - 1
"""Keeps an episode's id within int32."""

REQUIRED = ("obs", "actions", "rewards")
VECTORS = ("obs", "new_obs", "actions")
ENDS = ("terminateds", "truncateds", "dones")
SCALARS = ("rewards", "action_logp", "action_prob", *ENDS, "discounts", "diverged", "eps_id", "t")
"""Columns with one number a row. Their shape is the batch's."""
KNOWN = (*VECTORS, *SCALARS, "agent_index")

PROBABILITY_TOLERANCES = 1e-2, 1e-4
"""Relative and absolute. A probability and its logarithm are often rounded apart, to few digits."""


class RowError(ValueError):
    """A fault in one row. A reader catches it, and says where that row is in its file."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"Row {row}: {cause}")
        self.row, self.cause = row, cause


def refuse(faulty: np.ndarray, cause: Callable[[int], str]) -> None:
    """Raises for the first row that is `faulty`, with the `cause` of that row."""
    if faulty.any():
        row = int(faulty.argmax())
        raise RowError(row, cause(row))
