"""Runs a policy on any number of rows, in blocks of a few fixed sizes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core.types import Observation, PyTree
from jaxrl.inputs.containers import Outputs
from jaxrl.policies import Policy, base
from jaxrl.tables.errors import RowError, refuse

_SIZES = (1, 16, 256, 4096, 65536)
"""Rows in a compiled call. The last takes only full blocks; the others take padded ones."""
_MOST_NUMBERS = 2**23  # in a block, which limits the rows of large observations
_TILE = 8192  # rows whose hidden layers stay in a CPU's cache


def run(
    policy: Policy,
    observe: Callable[[int, int], PyTree],
    rows: int,
    width: int,
    key: jax.Array | None,
    first_row: int,
    with_log_prob: bool,
) -> Outputs:
    """`observe(start, stop)` gives those rows' memories and observations, of `width` numbers.

    The outputs include the rows' next `memory`.
    """
    act = functools.partial(_act, policy, key, with_log_prob=with_log_prob)
    outputs: Outputs = {}
    if not rows:
        row = jax.tree.map(lambda x: np.zeros((1, *x.shape[1:]), x.dtype), observe(0, 0))
        return _finish(_allocate(jax.eval_shape(act, row, np.uint32(0)), 0), with_log_prob)

    buffers = itertools.cycle([_StagingBuffer(), _StagingBuffer()])

    def launch(start: int, stop: int, size: int) -> tuple[int, int, PyTree]:
        try:
            observation = observe(start, stop)
        except RowError as error:
            raise RowError(start + error.row, error.cause) from None
        if stop - start < size:  # a repeated row is sure to be one that the policy can take
            picks = np.minimum(np.arange(size), stop - start - 1)
            observation = jax.tree.map(lambda x: x[picks], observation)
        elif size < rows:
            observation = next(buffers).hold(observation)
        return start, stop, act(observation, np.uint32((first_row + start) % 2**32))

    # Each block is launched before the last is fetched, so the device works while the host reads.
    launched: PyTree = itertools.chain(itertools.starmap(launch, _spans(rows, width)), [None])
    for (start, stop, block), _ in itertools.pairwise(launched):
        outputs = outputs or _allocate(block, rows)
        for whole, part in zip(jax.tree.leaves(outputs), jax.tree.leaves(block), strict=True):
            whole[start:stop] = np.asarray(part)[: stop - start]
    return _finish(outputs, with_log_prob)


class _StagingBuffer:
    """Arrays that carry one block after another to the device.

    JAX frees an argument some time after the call has finished. With new arrays for each block, how
    many were alive at once would depend on the timing of its threads.
    """

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []

    def hold(self, observation: Observation) -> Observation:
        """A copy of `observation`, which the next call overwrites."""
        leaves, structure = jax.tree.flatten(observation)
        if [(x.shape, x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in self._arrays]:
            self._arrays = [np.empty_like(x) for x in leaves]
        for array, leaf in zip(self._arrays, leaves, strict=True):
            np.copyto(array, leaf)
        return jax.tree.unflatten(structure, self._arrays)


@jax.jit(static_argnames="with_log_prob")
def _act(
    policy: Policy,
    key: jax.Array | None,
    observations: Observation,
    first_row: np.uint32,
    with_log_prob: bool,
) -> dict[str, PyTree]:
    def one(row: tuple[PyTree, jax.Array]) -> dict[str, PyTree]:
        (memory, observation), number = row
        memory, distribution = base.step(policy, memory, observation)
        if key is None:
            action = distribution.mode()
        else:  # a row's sample does not depend on how the rows were divided
            action = distribution.sample(jax.random.fold_in(key, number))
        outputs = {"action": jax.tree.map(jnp.asarray, action), "memory": memory}
        # A discrete action from NaN logits looks sound. Only its probability tells.
        if with_log_prob or any(x.dtype.kind in "biu" for x in jax.tree.leaves(outputs["action"])):
            outputs["action_logp"] = distribution.log_prob(action)
        return outputs

    size = len(jax.tree.leaves(observations)[0])
    numbers = first_row + jnp.arange(size, dtype=jnp.uint32)
    if size <= _TILE:
        return jax.vmap(one)((observations, numbers))
    return jax.lax.map(one, (observations, numbers), batch_size=_TILE)


def _spans(rows: int, width: int) -> Iterator[tuple[int, int, int]]:
    """Each block's first row, its end, and the size that it is padded to."""
    sizes = [size for size in _SIZES if size == 1 or size * width <= _MOST_NUMBERS]
    start = 0
    while left := rows - start:
        usable = [size for size in sizes if size < _SIZES[-1] or size <= left]
        size = min((size for size in usable if size >= left), default=usable[-1])
        yield start, start + min(size, left), size
        start += min(size, left)


def _allocate(block: dict[str, PyTree], rows: int) -> Outputs:
    return jax.tree.map(lambda x: np.empty((rows, *x.shape[1:]), x.dtype), block)


def _finish(outputs: Outputs, with_log_prob: bool) -> Outputs:
    jax.tree.map(_check_finite, outputs["action"])
    if "action_logp" in outputs:
        refuse(np.isnan(outputs["action_logp"]), lambda _: "the policy's probabilities are NaN.")
    return {k: x for k, x in outputs.items() if with_log_prob or k != "action_logp"}


def _check_finite(actions: np.ndarray) -> None:
    if actions.size and not (math.isfinite(actions.min()) and math.isfinite(actions.max())):
        is_faulty = ~np.isfinite(actions).reshape(len(actions), -1).all(axis=1)
        refuse(
            is_faulty, lambda row: f"the policy's action is {actions[row]}, which is not finite."
        )
