"""The two halves of an environment: what is simulated, and what is asked of the agent."""

import abc
from collections.abc import Callable
from typing import ClassVar, Self

import jax
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Action, AnyPhysics, Observation, PyTree, Spec


class PhysicsError(RuntimeError):
    """A simulation has diverged. Code under `jit` cannot raise it, and sets `state.diverged`."""


class Physics(trees.Base, abc.ABC):
    """A simulation. Its state and parameters are leaves, and its methods return a new one.

    Attributes:
      legacy_step: whether `step` should leave the quantities that depend on position and
        velocity describing the new state. `Environment` sets it.
    """

    legacy_step: bool = struct.field(pytree_node=False, default=True, kw_only=True)

    @abc.abstractmethod
    def step(self, n_sub_steps: int = 1) -> Self:
        """The simulation after `n_sub_steps` time steps."""

    @abc.abstractmethod
    def time(self) -> jax.Array:
        """The simulated time, in seconds."""

    @abc.abstractmethod
    def timestep(self) -> float:
        """The length of a time step in seconds: a Python float, so never from a leaf."""

    def set_control(self, control: Action) -> Self:
        """The simulation with `control` as the actuators' input."""
        raise NotImplementedError("set_control is not supported.")

    @abc.abstractmethod
    def reset(self) -> Self:
        """The simulation in its default state."""

    @abc.abstractmethod
    def after_reset(self) -> Self:
        """The simulation made consistent with the start state that a task has given it."""

    def check_divergence(self) -> ArrayLike:
        """A boolean scalar: whether the simulation has diverged."""
        return False

    def enclose(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """`function(*args)`. A simulation with a compiler of its own may apply it to all of it."""
        return function(*args)


class Task(trees.Base, abc.ABC):
    """Start states, observations and rewards. Parameters and per-episode state are leaves.

    Attributes:
      slow_start: set it on a subclass whose `initialize_episode` costs as much as many steps.
        A batch then prepares its next episodes in full groups, and its state doubles in size.
    """

    slow_start: ClassVar[bool] = False

    @abc.abstractmethod
    def initialize_episode(self, physics: AnyPhysics, key: jax.Array) -> tuple[Self, Physics]:
        """The task and physics at an episode's start. Runs between `reset` and `after_reset`."""

    @abc.abstractmethod
    def before_step(self, action: Action, physics: AnyPhysics) -> tuple[Self, Physics]:
        """The task and physics with `action` applied."""

    def before_substep(self, action: Action, physics: AnyPhysics) -> tuple[Self, Physics]:
        """The task and physics before each physics step, as a fast controller would leave them."""
        return self, physics

    def after_step(self, physics: AnyPhysics) -> tuple[Self, Physics]:
        """The task and physics after a step, before observation, reward and termination."""
        return self, physics

    @abc.abstractmethod
    def action_spec(self, physics: AnyPhysics) -> Spec:
        """A `dm_env` spec for the action, or a pytree of them. It must not depend on leaves."""

    @abc.abstractmethod
    def get_observation(self, physics: AnyPhysics) -> Observation:
        """A pytree of arrays, usually a mapping from names."""

    @abc.abstractmethod
    def get_reward(self, physics: AnyPhysics) -> ArrayLike:
        """The reward for the step that led to `physics`."""

    def get_termination(self, physics: AnyPhysics) -> tuple[ArrayLike, ArrayLike]:
        """Whether the episode ends here and, if it does, its final discount."""
        return False, 1.0

    def observation_spec(self, physics: AnyPhysics) -> Spec:
        """Specs for the observation. If it is not defined, they are inferred."""
        raise NotImplementedError(f"{type(self).__name__} does not define observation_spec.")

    def step_spec(self, physics: AnyPhysics) -> Spec:
        """Specs for the time step."""
        raise NotImplementedError(f"{type(self).__name__} does not define step_spec.")
