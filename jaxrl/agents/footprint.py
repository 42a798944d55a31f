"""The least memory that a learner's run takes, from shapes alone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import jax

from jaxrl._core import memory
from jaxrl.control import Environment

_FLOAT = 4  # bytes
OTHER_COLUMNS = 27  # bytes of a transition, besides its observations and action
_COPIES = 3  # of each weight: itself, and Adam's two moments


class Sizes(NamedTuple):
    """The bytes of one environment's state, observation and action."""

    state: int
    observation: int
    action: int

    @classmethod
    def of(cls, env: Environment) -> Self:
        state, timestep = jax.eval_shape(env.reset, jax.random.key(0))
        return cls(*map(memory.size_of, (state, timestep.observation, env.action_spec())))

    @property
    def transition(self) -> int:
        return 2 * self.observation + self.action + OTHER_COLUMNS


class Sized(Protocol):
    def memory_needs(self, sizes: Sizes) -> dict[str, int]: ...


def check(learner: Sized, env: Environment) -> None:
    """Raises `ValueError` if a run of `learner` cannot fit on its devices."""
    devices = mesh.size if (mesh := getattr(learner, "mesh", None)) else 1
    memory.check(learner.memory_needs(Sizes.of(env)), devices * memory.of_device())


def of_rollout(sizes: Sizes, num_envs: int, num_steps: int) -> dict[str, int]:
    return {
        f"the states of num_envs ({num_envs:,})": num_envs * sizes.state,
        rollout_name(num_envs, num_steps): num_envs * num_steps * sizes.transition,
    }


def rollout_name(num_envs: int, num_steps: int) -> str:
    return f"a rollout of num_envs ({num_envs:,}) by num_steps ({num_steps:,})"


def of_networks(
    sizes: Sizes,
    hidden: Sequence[int],
    count: int,
    rows: int,
    rows_name: str,
    name: str = "hidden_sizes",
) -> dict[str, int]:
    """For `count` networks that are trained, and take `rows` at once, as `rows_name` sets."""
    weights = sum(a * b for a, b in itertools.pairwise((sizes.observation // _FLOAT, *hidden, 1)))
    widest = _FLOAT * rows * max(hidden, default=0)
    return {
        f"the weights of {name} {tuple(hidden)}": count * _COPIES * _FLOAT * weights,
        f"{rows_name}, in {name} {tuple(hidden)}": widest,
    }
