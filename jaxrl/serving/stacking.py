"""Does for rows of single observations what `stack_observations` does in an environment."""

import dataclasses
from collections.abc import Collection

import jax
import numpy as np

from jaxrl._core.types import Observation
from jaxrl.inputs.signature import Signature
from jaxrl.tables.errors import refuse
from jaxrl.tables.headers import plain


def stack(frames: Observation, steps: np.ndarray, lags: np.ndarray) -> Observation:
    """Arrays [rows, *lags.shape, ...], from `frames` [rows, ...] that are in the order of time.

    Args:
      steps: [rows]: how many rows of its episode come before each, of those given.
      lags: how many steps old each place of a stack is. The first step stands in for older ones.
    """
    axes = (slice(None), *[None] * lags.ndim)
    rows = np.arange(len(steps))[axes] - np.minimum(lags[None], steps[axes])
    return jax.tree.map(lambda x: np.asarray(x)[rows], frames)


def unstacked(signature: Signature, axes: int) -> Signature:
    """That of one observation, where `signature` has `axes` leading axes of stacks."""
    parts = tuple(x._replace(shape=x.shape and x.shape[axes:]) for x in signature.parts)
    return dataclasses.replace(signature, parts=parts)


def step_column(headers: Collection[str]) -> str | None:
    """The header of the steps within episodes. `check_steps` would notice a `T` of temperatures."""
    return next((x for x in ("t", *headers) if x in headers and plain(x) == "t"), None)


def check_steps(t: np.ndarray, last: float, purpose: str) -> None:
    """Raises unless each of the steps `t` [rows] starts an episode or follows the one before."""
    refuse(
        (t != 0) & (t != np.append(last, t)[:-1] + 1),
        lambda row: (
            f"t is {t[row]:g}, and the row before is not the step before. To {purpose}, each "
            "episode's rows must lie together, with t counting up from 0."
        ),
    )


class History:
    """The latest rows of a table that is read in consecutive blocks."""

    def __init__(self) -> None:
        self._frames: Observation = None
        self._t = np.zeros(0, int)

    def push(self, frames: Observation, t: np.ndarray, lags: np.ndarray) -> Observation:
        """The stacks of the next rows, whose steps within their episodes are `t` [rows]."""
        check_steps(t, self._t[-1] if len(self._t) else -1, "stack observations")
        known = len(self._t)
        if known:
            frames = jax.tree.map(lambda *x: np.concatenate(x), self._frames, frames)
        t = np.concatenate([self._t, t.astype(int)])
        kept = slice(-int(lags.max()) - 1, None)
        self._frames, self._t = jax.tree.map(lambda x: x[kept], frames), t[kept]
        stacks = stack(frames, np.minimum(t, np.arange(len(t))), lags)
        return jax.tree.map(lambda x: x[known:], stacks)
