"""Runs anything with a memory along consecutive steps, which may be of several episodes."""

from collections.abc import Callable

import jax

from jaxrl._core import trees
from jaxrl._core.types import Memory, Observation, PyTree
from jaxrl.policies.base import Policy


def scan(
    step: Callable[[Memory, PyTree], tuple[Memory, PyTree]],
    initial: Memory,
    memory: Memory,
    inputs: PyTree,
    is_first: jax.Array,
) -> tuple[Memory, tuple[Memory, PyTree]]:
    """`lax.scan(step, memory, inputs)`, in which the memory is `initial` wherever `is_first`.

    Returns:
      The last memory. Then, for each of the steps, the memory that it was given, and its output.
    """

    def advance(memory: Memory, row: PyTree) -> tuple[Memory, tuple[Memory, PyTree]]:
        before = trees.select(row[1], initial, memory)
        after, output = step(before, row[0])
        return after, (before, output)

    return jax.lax.scan(advance, memory, (inputs, is_first))


def memories(
    policy: Policy, memory: Memory, observations: Observation, is_first: jax.Array
) -> Memory:
    """[steps, ...]: the policy's before each of these observations, which follow `memory`."""

    def step(memory: Memory, observation: Observation) -> tuple[Memory, None]:
        return policy.step(memory, observation)[0], None

    initial, memory = trees.as_arrays((policy.initial_memory(), memory))
    return scan(step, initial, memory, observations, is_first)[1][0]
