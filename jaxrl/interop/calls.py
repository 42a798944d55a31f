"""The compiled calls that the adapters make, shared by all those of one environment."""

import jax
import numpy as np
from dm_env import TimeStep

from jaxrl._core import trees
from jaxrl._core.types import Action, Array
from jaxrl.control import Environment, EnvState
from jaxrl.control.environment import key_from_seed


def on_device(env: Environment) -> Environment:
    """`env`, with leaves that need no transfer at each call."""
    if not isinstance(env, Environment):
        raise TypeError(f"An adapter takes a jaxrl.Environment, not {type(env).__name__}.")
    return jax.device_put(env)


def draw_seed(generator: np.random.Generator) -> np.ndarray:
    return generator.integers(2**32, size=2, dtype=np.uint32)


@jax.jit
def reset(env: Environment, seed: Array) -> tuple[EnvState, TimeStep]:
    return env.reset(key_from_seed(seed))


@jax.jit
def step(env: Environment, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
    return env.step(state, action)


@jax.jit
def reset_batch(env: Environment, seeds: Array) -> tuple[EnvState, TimeStep]:
    return jax.vmap(reset, (None, 0))(env, seeds)


@jax.jit
def step_batch(
    env: Environment, states: EnvState, actions: Action, seeds: Array
) -> tuple[EnvState, TimeStep]:
    """A step of each. One whose episode has ended starts the next from its row of `seeds`."""
    return jax.vmap(env.step)(states.replace(next_seed=seeds), actions)


select_batch = jax.jit(jax.vmap(trees.select))
