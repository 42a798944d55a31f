"""An `Environment` around another library's `reset` and `step`. Its time counts their steps."""

import abc
import inspect
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from dm_env import TimeStep
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core.types import Action, Observation, PyTree, Spec
from jaxrl.control import Environment, EnvState, Physics, Task


class Outcome(NamedTuple):
    """Of a reset or a step. At an episode's end, `observation` is its last."""

    state: PyTree
    observation: Observation
    reward: ArrayLike = 0.0
    terminated: ArrayLike = False
    truncated: ArrayLike = False


class Guest(Physics):
    """The other library's environment, with the `outcome` of its latest step.

    Attributes:
      env: the library's own object.
      settings: its plain attributes, by which a checkpoint knows it again.
    """

    env: Any = struct.field(pytree_node=False)
    settings: str = struct.field(pytree_node=False)
    outcome: Outcome = struct.field(default=None, kw_only=True)
    control: Action = struct.field(default=None, kw_only=True)
    seed: jax.Array = struct.field(default=None, kw_only=True)
    steps: ArrayLike = struct.field(default=0, kw_only=True)

    @abc.abstractmethod
    def action_spec(self) -> Spec: ...

    @abc.abstractmethod
    def start(self, key: jax.Array) -> Outcome: ...

    @abc.abstractmethod
    def advance(self, state: PyTree, action: Action, key: jax.Array) -> Outcome: ...

    def begin(self, key: jax.Array) -> Self:
        start, seed = jax.random.key_data(jax.random.split(key))
        return self.replace(outcome=self.start(start), seed=seed)

    def step(self, n_sub_steps: int = 1) -> Self:
        if n_sub_steps != 1:
            raise ValueError("Another library's steps are repeated by wrappers.repeat_action.")
        state = jax.tree.map(lambda x: x, self.outcome.state)  # whose dicts they update in place
        outcome = self.advance(state, self.control, jax.random.fold_in(self.seed, self.steps))
        flags = (jnp.asarray(x, bool).reshape(()) for x in outcome[3:])
        outcome = Outcome(*outcome[:2], jnp.asarray(outcome.reward, float).reshape(()), *flags)
        return self.replace(outcome=outcome, control=None, steps=self.steps + 1)

    def set_control(self, control: Action) -> Self:
        return self.replace(control=control)

    def time(self) -> jax.Array:
        return jnp.asarray(self.steps, float)

    def timestep(self) -> float:
        return 1.0

    def reset(self) -> Self:
        return self

    def after_reset(self) -> Self:
        return self


class _GuestTask(Task):
    def initialize_episode(self, physics: Guest, key: jax.Array) -> tuple[Self, Guest]:
        return self, physics.begin(key)

    def before_step(self, action: Action, physics: Guest) -> tuple[Self, Guest]:
        return self, physics.set_control(action)

    def action_spec(self, physics: Guest) -> Spec:
        return physics.action_spec()

    def get_observation(self, physics: Guest) -> Observation:
        return physics.outcome.observation

    def get_reward(self, physics: Guest) -> ArrayLike:
        return physics.outcome.reward

    def get_termination(self, physics: Guest) -> tuple[ArrayLike, ArrayLike]:
        outcome = physics.outcome
        return jnp.logical_or(outcome.terminated, outcome.truncated), 1.0


class _Host(Environment):
    def advance(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        """Unlike dm_control, these libraries let a termination at the time limit stand."""
        state, timestep = super().advance(state, action)
        discount = jnp.where(state.physics.outcome.terminated, 0, timestep.discount)
        return state, timestep._replace(discount=discount)


def settings_of(env: Any) -> str:
    """Those of an environment and of any that it wraps."""
    found = [type(env).__name__]
    for name, value in sorted(vars(env).items()):
        if isinstance(value, str | int | float):
            found.append(f"{name}={value}")
        elif inspect.isroutine(value):
            found.append(f"{name}={value.__name__}")
        elif name in ("env", "_env"):
            found.append(f"({settings_of(value)})")
        elif hasattr(value, "to_json_best_effort"):  # Playground's config
            found.append(value.to_json_best_effort(sort_keys=True))
    return " ".join(found)


def host(guest: Guest, episode_length: float) -> Environment:
    if not episode_length >= 1:
        raise ValueError(f"An episode must have at least one step, not {episode_length}.")
    return _Host(guest, _GuestTask(), time_limit=episode_length)
