"""Joins a `Physics` and a `Task` into episodes."""

import contextlib
import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from dm_env import StepType, TimeStep
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core import lazy, subclasses, trees
from jaxrl._core.derivatives import without_derivative_on_failure
from jaxrl._core.types import Action, AnyPhysics, AnyTask, Flattened, Observation, PyTree, Spec
from jaxrl.control import wrapper_specs
from jaxrl.control.base import Physics, PhysicsError, Task
from jaxrl.control.checks import as_pair, as_scalar, conform_action, conform_state
from jaxrl.control.observation import FLAT_OBSERVATION_KEY, flatten_observation, infer_spec
from jaxrl.control.wrapper_specs import Wrappers

MOST_STEPS = 2**31 - 1


def compute_n_steps(
    control_timestep: float, physics_timestep: float, tolerance: float = 1e-8
) -> int:
    """The number of physics steps in a control step, given the lengths of both in seconds.

    Raises:
      ValueError: if their ratio is below 1, or further than `tolerance` from a whole number.
    """
    if control_timestep < physics_timestep:
        raise ValueError(
            f"Control timestep ({control_timestep}) cannot be smaller than physics timestep "
            f"({physics_timestep})."
        )
    ratio = control_timestep / physics_timestep
    if abs(ratio - round(ratio)) > tolerance:
        raise ValueError(
            f"Control timestep ({control_timestep}) must be an integer multiple of physics "
            f"timestep ({physics_timestep})."
        )
    return round(ratio)


class EnvState(struct.PyTreeNode):
    """Everything that changes as one environment runs. Under `vmap`, leaves gain a leading axis.

    Attributes:
      physics: this episode's simulation. After a divergence, as it was before that step.
      task: this episode's task, likewise.
      step_count: int32 [], the number of steps taken in this episode.
      diverged: bool [], whether a non-finite action or a diverged simulation ended this episode.
      next_seed: uint32 [2], which decides how the next episode starts.
    """

    physics: AnyPhysics
    task: AnyTask
    step_count: jax.Array
    diverged: jax.Array
    _ended: jax.Array
    next_seed: jax.Array
    next_start: lazy.Memo | None = None  # only for a task with a slow start
    stacks: tuple[Observation, ...] = ()  # what wrappers keep of observations, innermost first


@dataclasses.dataclass(frozen=True)
class _Settings:
    """The static part of an environment."""

    time_limit: float
    control_timestep: float | None
    n_sub_steps: int
    physics_timestep: float
    flat_observation: bool
    replaced: tuple[tuple[str, float], ...] = ()  # options that `replace` changed, as first given

    @property
    def step_limit(self) -> int:
        """Worked out in float64: in float32, a limit of 1,000 steps can become 1,001."""
        steps = self.time_limit / (self.physics_timestep * self.n_sub_steps)
        return math.ceil(min(max(steps, 1), MOST_STEPS))


@jax.tree_util.register_pytree_with_keys_class
class Environment:
    """A task on a simulation: a pytree whose leaves are those of `physics` and `task`.

    Every episode starts from `env.physics` and `env.task`, and then uses those in its state.

    Args:
      physics: the simulation.
      task: what is asked of the agent.
      time_limit: the length of an episode, in simulated seconds.
      control_timestep: the seconds between actions, a multiple of the physics time step.
      n_sub_steps: the physics steps between actions, in place of `control_timestep`.
      flat_observation: whether observations pass through `flatten_observation`.
      legacy_step: whether quantities that depend on position and velocity describe the state
        after a step, not the one before its last substep.
    """

    def __init__(
        self,
        physics: Physics,
        task: Task,
        time_limit: float = math.inf,
        control_timestep: float | None = None,
        n_sub_steps: int | None = None,
        flat_observation: bool = False,
        legacy_step: bool = True,
    ) -> None:
        if n_sub_steps is not None and control_timestep is not None:
            raise ValueError("Both n_sub_steps and control_timestep were supplied.")
        timestep = float(physics.timestep())
        if control_timestep is not None:
            n_sub_steps = compute_n_steps(control_timestep, timestep)
        n_sub_steps = 1 if n_sub_steps is None else operator.index(n_sub_steps)
        if n_sub_steps < 1:
            raise ValueError(f"n_sub_steps must be at least 1, not {n_sub_steps}.")
        if not time_limit >= 0:
            raise ValueError(f"time_limit must be a number of seconds, not {time_limit}.")

        self._physics = physics.replace(legacy_step=legacy_step)
        self._task = task
        self._settings = _Settings(
            float(time_limit), control_timestep, n_sub_steps, timestep, flat_observation
        )

    @property
    def physics(self) -> AnyPhysics:
        return self._physics

    @property
    def task(self) -> AnyTask:
        return self._task

    @property
    def wrappers(self) -> Wrappers:
        """The wrappers around the task, innermost first, as `jaxrl.wrappers.apply` takes them.

        Any options that `replace` has changed come first.
        """
        options = self._options()
        return wrapper_specs.of_options({x: options[x] for x, _ in self._settings.replaced})

    def _options(self) -> dict[str, float]:
        settings = self._settings
        return {
            "time_limit": settings.time_limit,
            "control_timestep": float(f"{settings.physics_timestep * settings.n_sub_steps:.14g}"),
            "flat_observation": bool(settings.flat_observation),
            "legacy_step": bool(self._physics.legacy_step),
        }

    def replace(self, **changes: Any) -> Self:
        """An environment with some of the constructor's arguments changed."""
        settings = self._settings
        arguments: dict[str, Any] = {
            "physics": self._physics,
            "task": self._task,
            "time_limit": settings.time_limit,
            "flat_observation": settings.flat_observation,
            "legacy_step": self._physics.legacy_step,
        }
        if not changes.keys() & {"control_timestep", "n_sub_steps"}:
            given = "n_sub_steps" if settings.control_timestep is None else "control_timestep"
            arguments[given] = getattr(settings, given)
        env = type(self)(**(arguments | changes))
        first, now = self._options() | dict(settings.replaced), env._options()
        replaced = tuple((name, x) for name, x in first.items() if x != now[name])
        env._settings = dataclasses.replace(env._settings, replaced=replaced)
        return env

    @property
    def step_limit(self) -> int:
        """The number of control steps after which `time_limit` ends an episode."""
        return self._settings.step_limit

    def control_timestep(self) -> float:
        """The seconds between actions."""
        return self._settings.physics_timestep * self._settings.n_sub_steps

    def action_spec(self) -> Spec:
        """The `dm_env` spec of one action, or a pytree of specs."""
        return self._task.action_spec(self._physics)

    def step_spec(self) -> Spec:
        return self._task.step_spec(self._physics)

    def observation_spec(self) -> Spec:
        """The specs of one observation: the task's own, or else inferred by tracing `reset`."""
        with contextlib.suppress(NotImplementedError):
            spec = self._task.observation_spec(self._physics)
            if not self._settings.flat_observation or list(spec) == [FLAT_OBSERVATION_KEY]:
                return spec
        return infer_spec(jax.eval_shape(self.reset, jax.random.key(0))[1].observation)

    @jax.jit
    def reset(self, key: jax.Array) -> tuple[EnvState, TimeStep]:
        """The state and FIRST time step (reward 0, discount 1) of an episode drawn with `key`."""
        return self.physics.enclose(type(self)._start, self, key)

    def _start(self, key: jax.Array) -> tuple[EnvState, TimeStep]:
        state, observation = self.begin_episode(key)
        first = time_step(StepType.FIRST, 0, 1, trees.zero_non_finite(observation))
        if state.task.slow_start:
            state = state.replace(next_start=lazy.Memo.empty(like=(state, first)))
        return state, first

    def step(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        """Takes one control step or, after LAST, starts a new episode whatever the action.

        The time limit ends an episode with discount 1, even if the task terminates at that step.
        Divergence ends it with reward 0, discount 0 and the observation before the step.

        Args:
          state: one environment's, from `reset` or `step`. Use `jax.vmap(env.step)` for a batch.
          action: with the structure and shapes of `action_spec()`.

        Returns:
          The next state, and a `dm_env.TimeStep` whose type, reward and discount are scalars.
        """
        if state.step_count.ndim:
            raise ValueError("`step` takes one state; use `jax.vmap(env.step)` for a batch.")
        action = conform_action(action, self.action_spec())
        return self._step(state, action)

    @jax.jit
    def _step(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        fresh, _ = jax.eval_shape(_restart, self, state.next_seed)
        state = state.replace(  # the user may have changed these, perhaps to Python numbers
            task=conform_state("task", state.task, fresh.task),
            physics=conform_state("physics", state.physics, fresh.physics),
        )

        # The state comes first, as it does in the result, so that a kernel can update it in place.
        def go_on(state: EnvState, action: Action, env: Environment) -> tuple[EnvState, TimeStep]:
            return env._continue(state, action)

        def step(state: EnvState, action: Action, env: Environment) -> tuple[EnvState, TimeStep]:
            bare = state.replace(next_start=None)
            continued = env.physics.enclose(go_on, bare, action, env)
            return env.restart_if_ended(state, continued)

        if self.task.slow_start:  # its resets are planned across the batch, outside any kernel
            return step(state, action, self)
        return self.physics.enclose(step, state, action, self)

    def restart_if_ended(
        self, state: EnvState, otherwise: tuple[EnvState, TimeStep]
    ) -> tuple[EnvState, TimeStep]:
        """The start of the episode after that of `state` if it has ended, else `otherwise`."""
        args, memo = (self, state.next_seed), state.next_start
        if memo is None:
            return self.physics.enclose(_restart_where, otherwise, state._ended, args)
        otherwise = otherwise[0].replace(next_start=None), otherwise[1]
        (state, timestep), memo = lazy.where_needed_ahead(
            state._ended, _restart, args, otherwise, memo, progress=state.step_count
        )
        return state.replace(next_start=memo), timestep

    def _continue(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        """`advance`, undone if it diverges."""

        def attempt(env: Environment, state: EnvState, action: Action) -> tuple[PyTree, jax.Array]:
            state, timestep = env.advance(state, action)
            return (state.task, state.physics, state.stacks, timestep), state.diverged

        outcome, failed = without_derivative_on_failure(attempt, self, state, action)
        last = time_step(StepType.LAST, 0, 0, trees.zero_non_finite(self.observation_of(state)))
        undone = state.task, state.physics, state.stacks, last
        task, physics, stacks, timestep = trees.select(failed, undone, outcome)
        state = state.replace(task=task, physics=physics, stacks=stacks)
        return _counted(state, failed, timestep.last()), timestep

    # A wrapper overrides the next three, which neither restart nor mask a divergence.

    def begin_episode(self, key: jax.Array) -> tuple[EnvState, Observation]:
        """The state and observation at the start of an episode."""
        # Whatever kind of key this is, the task gets the kind that later episodes give it.
        seed, next_seed = jax.random.bits(key, (2, 2), jnp.uint32)
        physics = self._physics
        with contextlib.suppress(PhysicsError):  # the task is about to choose another state
            physics = physics.reset()
        start = self._task.initialize_episode(physics, key_from_seed(seed))
        task, physics = as_pair("initialize_episode", start)
        task, physics = trees.as_arrays((task, physics.after_reset()))

        observation = self._observe(task, physics)
        state = EnvState(
            physics,
            task,
            step_count=jnp.zeros((), jnp.int32),
            diverged=~trees.all_finite(observation) | _has_diverged(physics),
            _ended=jnp.array(False),
            next_seed=next_seed,
        )
        return state, observation

    def advance(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        """The next state and time step, before any divergence is masked or an episode restarts."""
        finite = trees.zero_non_finite(action)
        task, physics = as_pair("before_step", state.task.before_step(finite, state.physics))
        task, physics = self._substeps(finite, task, physics)
        task, physics = as_pair("after_step", task.after_step(physics))
        task = conform_state("task", task, state.task)
        physics = conform_state("physics", physics, state.physics)

        reward = as_scalar("The reward", task.get_reward(physics), float)
        observation = self._observe(task, physics)
        termination = task.get_termination(physics)
        terminated, discount = as_pair("get_termination", termination, "(done, discount)")
        terminated = as_scalar("The termination flag", terminated, bool)
        discount = jnp.where(terminated, as_scalar("The discount", discount, float), 1)

        is_finite = trees.all_finite((action, observation, reward, discount))
        failed = state.diverged | _has_diverged(physics) | ~is_finite
        out_of_time = state.step_count + 1 >= self.step_limit
        ended = failed | out_of_time | terminated
        step_type = jnp.where(ended, StepType.LAST, StepType.MID)
        timestep = time_step(step_type, reward, jnp.where(out_of_time, 1, discount), observation)
        return _counted(state.replace(task=task, physics=physics), failed, ended), timestep

    def _substeps(self, action: Action, task: Task, physics: Physics) -> tuple[Task, Physics]:
        count = self._settings.n_sub_steps
        if type(task).before_substep is Task.before_substep:
            return task, physics.step(count)

        def substep(old: tuple[Task, Physics], _: None) -> tuple[tuple[Task, Physics], None]:
            task, physics = as_pair("before_substep", old[0].before_substep(action, old[1]))
            physics = conform_state("physics", physics.step(), old[1])
            return (conform_state("task", task, old[0]), physics), None

        return jax.lax.scan(substep, trees.as_arrays((task, physics)), length=count)[0]

    def observation_of(self, state: EnvState) -> Observation:
        """The observation that came with `state`."""
        return self._observe(state.task, state.physics)

    def _observe(self, task: Task, physics: Physics) -> Observation:
        observation = trees.as_arrays(task.get_observation(physics))
        return flatten_observation(observation) if self._settings.flat_observation else observation

    def __repr__(self) -> str:
        return (
            f"Environment({type(self._physics).__name__}, {type(self._task).__name__}, "
            f"time_limit={self._settings.time_limit}, control_timestep={self.control_timestep()})"
        )

    # `control_timestep` is both an argument and a method, so this cannot be a dataclass.

    def __init_subclass__(cls) -> None:
        subclasses.refuse_misspellings(cls)
        jax.tree_util.register_pytree_with_keys_class(cls)

    def tree_flatten_with_keys(self) -> Flattened:
        key = jax.tree_util.GetAttrKey
        return [(key("physics"), self._physics), (key("task"), self._task)], self._settings

    @classmethod
    def tree_unflatten(cls, settings: PyTree, children: Sequence[PyTree]) -> Self:
        env = object.__new__(cls)
        (env._physics, env._task), env._settings = children, settings
        return env


def _restart_where(
    otherwise: PyTree, ended: jax.Array, args: tuple[Environment, jax.Array]
) -> PyTree:
    return lazy.where_needed(ended, _restart, args, otherwise)


def _restart(env: Environment, seed: jax.Array) -> PyTree:
    state, first = env.reset(key_from_seed(seed))
    return state.replace(next_start=None), first


def _counted(state: EnvState, diverged: jax.Array, ended: jax.Array) -> EnvState:
    return state.replace(step_count=state.step_count + 1, diverged=diverged, _ended=ended)


def key_from_seed(seed: jax.Array) -> jax.Array:
    """The key that an episode's seed, uint32[2], stands for."""
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def _has_diverged(physics: Physics) -> jax.Array:
    return as_scalar("The result of `check_divergence`", physics.check_divergence(), bool)


def time_step(
    step_type: ArrayLike, reward: PyTree, discount: ArrayLike, observation: Observation
) -> TimeStep:
    number = jnp.result_type(float)
    return TimeStep(
        jnp.asarray(step_type, jnp.int32),
        jax.tree.map(lambda x: jnp.asarray(x, number), reward),  # it may be by agent
        jnp.asarray(discount, number),
        observation,
    )
