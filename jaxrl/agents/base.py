"""The anatomy that every learner has."""

from __future__ import annotations

import abc
from typing import Any, Generic, TypeVar

import jax

from jaxrl import trees
from jaxrl.control import foreign

Metrics = dict[str, jax.Array]
Env = TypeVar("Env")
State = TypeVar("State")


class Agent(trees.Base, abc.ABC, Generic[Env, State]):
    """Hyperparameters, and an algorithm. Floats are leaves, so they can be swept with `vmap`.

    For an `Environment`, any object with the same `reset`, `step` and `action_spec` will do.
    """

    @abc.abstractmethod
    def init(self, env: Env, key: jax.Array) -> State:
        """Everything that a run needs in order to continue. Its `policy` is the result."""

    @abc.abstractmethod
    def step(self, env: Env, state: State) -> tuple[State, Metrics]:
        """One iteration, which takes `num_envs * num_steps` steps of the environment.

        The metrics include `policy_loss`, `value_loss` and `entropy`; the number of `episodes`
        that ended, with their mean `episode_return` (NaN if none did); and how many `diverged`.
        """

    @foreign.jit("num_iterations")
    def train(self, env: Env, state: State, num_iterations: int) -> tuple[State, Metrics]:
        """`step`, scanned. Each metric has shape [num_iterations]."""
        return self._scan(env, state, num_iterations)

    def _scan(self, env: Env, state: State, num_iterations: int) -> tuple[State, Metrics]:
        return jax.lax.scan(lambda state, _: self.step(env, state), state, length=num_iterations)

    @abc.abstractmethod
    def _check(self) -> None:
        """Raises for sizes that cannot work."""

    def _check_counts(self, *names: str) -> None:
        for name in names:
            value: Any = getattr(self, name)
            if value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}.")
