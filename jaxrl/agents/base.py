"""The anatomy that every learner has."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, ParamSpec, Self, TypeVar, cast

import jax
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl.agents import hyperparameters
from jaxrl.agents.hyperparameters import Range
from jaxrl.control import foreign, wrapper_specs
from jaxrl.policies import Policy

Metrics = dict[str, jax.Array]
Presets = Mapping[str, Mapping[str, object]]
Env = TypeVar("Env")
State = TypeVar("State")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


def checked(
    at_run_time: bool = False,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes a jitted method of an agent call `check_hyperparameters` while they have values."""

    def decorate(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(method, updated=())
        def check_and_call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            cast(Agent[Any, Any], args[0]).check_hyperparameters(at_run_time)
            return method(*args, **kwargs)

        return check_and_call

    return decorate


class Agent(trees.Base, abc.ABC, Generic[Env, State]):
    """A learning algorithm, whose fields are its hyperparameters.

    Floats are leaves, so they can be swept with `vmap`. Declare sizes with
    `flax.struct.field(pytree_node=False)`. A subclass with `init` and `step` gets presets,
    evaluation, checkpoints and resuming from `jaxrl.train`.

    Attributes:
      presets: settings of `jaxrl.train`, hyperparameters among them, by the name of the task that
        they suit. Those under "*" are for every task.
    """

    presets: ClassVar[Presets] = {}
    hyperparameter_ranges: ClassVar[Mapping[str, Range]] = {}

    @abc.abstractmethod
    def init(self, env: Env, key: jax.Array) -> State:
        """The state of a new run: a pytree of arrays, whose attribute `policy` is its result."""

    @abc.abstractmethod
    def step(self, env: Env, state: State) -> tuple[State, Metrics]:
        """One iteration of acting and learning.

        Returns:
          The next state, with the shapes and types of `state`, and a dict of scalar metrics.
          `jaxrl.train` stops if one whose name ends in "loss" is not finite.
        """

    @checked(at_run_time=True)
    @foreign.jit("num_iterations")
    def train(self, env: Env, state: State, num_iterations: int) -> tuple[State, Metrics]:
        """The state after `num_iterations` of `step`, and metrics of shape [num_iterations]."""
        return scan_steps(self, env, state, num_iterations)

    def recipe(self, env: Env, given: Mapping[str, Any]) -> Mapping[str, object]:
        """The settings that `jaxrl.train` starts from in `env`, before any `presets`.

        `given` has those that the user chose, which win. `env` has no `action_repeat` yet.
        """
        return {}

    def steps_per_iteration(self, env: Env) -> int:
        """How many steps of `env` one `step` takes. By default, `num_envs * num_steps`."""
        return self._require("num_envs", "steps_per_iteration") * self._require(
            "num_steps", "steps_per_iteration"
        )

    def scale_learning_rate(self, factor: ArrayLike) -> Self:
        """The agent with its `learning_rate` times `factor`, which is how a run anneals."""
        rate = self._require("learning_rate", "scale_learning_rate")
        return self.replace(learning_rate=rate * factor)

    def validate(self) -> None:
        """Override this to raise `ValueError` for static fields that cannot work."""

    def check_hyperparameters(self, at_run_time: bool = False) -> None:
        """Raises `ValueError` for a float that is out of its range, and calls `validate`.

        Args:
          at_run_time: whether to check traced values too, which takes a call to the host.
        """
        hyperparameters.check_floats(self, self.hyperparameter_ranges, at_run_time)
        self.validate()

    def _require(self, field: str, method: str) -> Any:
        if not hasattr(self, field):
            raise TypeError(f"{type(self).__name__} needs a field {field}, or its own {method}.")
        return getattr(self, field)


def scan_steps(
    agent: Agent[Env, State], env: Env, state: State, num_iterations: int
) -> tuple[State, Metrics]:
    hyperparameters.check_count("num_iterations", num_iterations, least=0)
    state = trained_in(env, state)
    env = foreign.original(env)
    return jax.lax.scan(lambda state, _: agent.step(env, state), state, length=num_iterations)


def trained_in(env: object, state: State) -> State:
    """`state`, whose policy has the wrappers of `env`: a run may go on in another environment."""
    policy = getattr(state, "policy", None)
    if isinstance(state, struct.PyTreeNode) and isinstance(policy, Policy):
        wrapped = policy.with_wrappers(wrapper_specs.of(env))
        if hasattr(env, "wrappers") and wrapped is not policy:
            return state.replace(policy=wrapped)
    return state
