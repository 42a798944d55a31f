"""Gives each row of a recurrent policy its memory: the caller's, or that of the rows before it."""

from collections.abc import Callable

import jax
import numpy as np

from jaxrl._core.types import Memory, Observation
from jaxrl.inputs import containers
from jaxrl.policies import Policy, recurrence
from jaxrl.serving import stacking

_BLOCK = 256  # rows in a compiled call


class History:
    """The memory along a table of whole episodes, which is read in consecutive blocks."""

    def __init__(self) -> None:
        self._memory: Memory = None
        self._t = -1.0

    def push(self, policy: Policy, observations: Observation, t: np.ndarray) -> Memory:
        """That before each of the next rows, whose steps within their episodes are `t` [rows]."""
        stacking.check_steps(t, self._t, "rebuild the policy's memory")
        memory, parts = policy.initial_memory() if self._t < 0 else self._memory, []
        for start in range(0, len(t), _BLOCK):
            count = min(_BLOCK, len(t) - start)
            picks = start + np.minimum(np.arange(_BLOCK + 1), count - 1)
            rows = jax.tree.map(lambda x, picks=picks: x[picks], observations)
            is_first = (t[picks] == 0) & (np.arange(_BLOCK + 1) < count)
            before = jax.device_get(_recall(policy, memory, rows, is_first))
            memory = jax.tree.map(lambda x, n=count: x[n], before)
            parts.append(jax.tree.map(lambda x, n=count: x[:n], before))
        self._memory, self._t = memory, t[-1]
        return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def reader(
    policy: Policy,
    observe: Callable[[int, int], Observation],
    rows: containers.Container,
    given: Memory,
    history: History,
) -> Callable[[int, int], tuple[Memory, Observation]]:
    """`observe`, with the memories of those rows too."""
    initial = jax.tree.map(np.asarray, policy.initial_memory())
    if given is None and jax.tree.leaves(initial) and rows.size:
        if not (header := stacking.step_column(rows.columns(0, 0))):
            raise ValueError(
                "The policy has a memory. Pass each row's as `memory=`, starting from "
                "`predictor.initial_memory(rows)`, or give whole episodes with the column t, the "
                "step within the episode."
            )

        def along(start: int, stop: int) -> tuple[Memory, Observation]:
            observations, t = observe(start, stop), rows.columns(start, stop)[header].read()
            return history.push(policy, observations, t.ravel()), observations

        return along
    blank = jax.tree.map(lambda x: np.broadcast_to(x, (rows.size, *x.shape)), initial)
    memory = blank if given is None else _conform(given, blank)
    return lambda start, stop: (jax.tree.map(lambda x: x[start:stop], memory), observe(start, stop))


def _conform(given: Memory, like: Memory) -> Memory:
    if not jax.tree.leaves(like):
        raise ValueError("The policy has no memory. Leave `memory=` out.")
    own, wanted = (jax.tree.map(np.shape, x) for x in (given, like))
    if own != wanted:
        raise ValueError(f"For these rows, memory must have the shapes {wanted}, not {own}.")
    return jax.tree.map(lambda x, y: np.asarray(x, y.dtype), given, like)


@jax.jit
def _recall(policy: Policy, memory: Memory, rows: Observation, is_first: jax.Array) -> Memory:
    return recurrence.memories(policy, memory, rows, is_first)
