"""The anatomy that every learner has."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast

import jax
from flax import struct

from jaxrl._core import memory, trees
from jaxrl.agents import footprint, hyperparameters
from jaxrl.agents.hyperparameters import Range
from jaxrl.control import foreign, wrapper_specs
from jaxrl.policies import Policy

Metrics = dict[str, jax.Array]
Env = TypeVar("Env")
State = TypeVar("State")
Method = TypeVar("Method", bound=Callable[..., Any])


def checked(is_start: bool = False, at_run_time: bool = False) -> Callable[[Method], Method]:
    """Makes a jitted method of an agent check the hyperparameters first, while they have values.

    Args:
      is_start: whether the method starts a run, which a learning rate of 0 cannot.
      at_run_time: whether to check those of a sweep too, which takes a call to the host.
    """
    ranges = hyperparameters.FLOATS if is_start else hyperparameters.ONCE_STARTED

    def decorate(method: Any) -> Any:
        @functools.wraps(method, updated=())
        def check_and_call(self: Any, *args: Any, **kwargs: Any) -> Any:
            self._check(ranges, at_run_time)
            return method(self, *args, **kwargs)

        return check_and_call

    return cast(Any, decorate)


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

    @checked(at_run_time=True)
    @foreign.jit("num_iterations")
    def train(self, env: Env, state: State, num_iterations: int) -> tuple[State, Metrics]:
        """`step`, scanned. Each metric has shape [num_iterations]."""
        return self._scan(env, state, num_iterations)

    def _scan(self, env: Env, state: State, num_iterations: int) -> tuple[State, Metrics]:
        hyperparameters.check_count("num_iterations", num_iterations, least=0)
        state = trained_in(env, state)
        return jax.lax.scan(lambda state, _: self.step(env, state), state, length=num_iterations)

    def _check(
        self, ranges: Mapping[str, Range] = hyperparameters.FLOATS, at_run_time: bool = False
    ) -> None:
        """Raises for hyperparameters that cannot work. The arguments are `check_floats`'s."""
        hyperparameters.check_floats(self, ranges, at_run_time)
        self._check_sizes()

    @abc.abstractmethod
    def _check_sizes(self) -> None:
        """Raises for static fields that cannot work."""

    def _check_counts(self, *names: str) -> None:
        for name in names:
            hyperparameters.check_count(name, getattr(self, name))


def trained_in(env: Any, state: State) -> State:
    """`state`, whose policy has the wrappers of `env`: a run may go on in another environment."""
    run: Any = state
    is_ours = isinstance(run, struct.PyTreeNode) and isinstance(getattr(run, "policy", 0), Policy)
    if not is_ours or not hasattr(env, "wrappers"):
        return state
    policy = run.policy.with_wrappers(wrapper_specs.of(env))
    return state if policy is run.policy else run.replace(policy=policy)


def check_memory(learner: Any, env: Any) -> None:
    """Raises `ValueError` if a run of `learner`, a PPO or a SAC, cannot fit on its devices."""
    devices = mesh.size if (mesh := getattr(learner, "mesh", None)) else 1
    memory.check(learner._footprint(footprint.Sizes.of(env)), devices * memory.of_device())
