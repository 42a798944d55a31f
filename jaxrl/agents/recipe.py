"""The settings that `jaxrl.train` gives SVG, from a task's sizes and time step alone."""

from __future__ import annotations

import math

import jax

from jaxrl._core.types import EnvLike
from jaxrl.control import Environment

_HOLD_SECONDS, _MOST_REPEATS, _LEAST_DECISIONS = 0.05, 4, 100  # the last, of an episode
_HORIZON_SECONDS = 2.0
_LARGE = 8  # coordinates of an action, beyond which a task is slow to simulate and to learn
_ITERATIONS, _LEAST_ITERATIONS = 2500, 500
_NUM_STEPS, _WARMUP_ITERATIONS = 32, 8
_BUFFER_SIZE, _LEAST_TURNOVERS = 200_000, 8  # old steps are of little use, where new are cheap


def for_svg(env: EnvLike, steps: int | None, action_repeat: int | None) -> dict[str, object]:
    """Settings for `env`, which suit `steps` and `action_repeat` if those are given."""
    repeat = action_repeat or _action_repeat(env)
    is_large = sum(math.prod(x.shape) for x in jax.tree.leaves(env.action_spec())) > _LARGE
    num_envs = 32 if is_large else 128
    steps = steps or (1 + is_large) * _ITERATIONS * _NUM_STEPS * num_envs * repeat
    transitions = steps // repeat
    while num_envs > 8 and transitions < _LEAST_ITERATIONS * _NUM_STEPS * num_envs:
        num_envs //= 2  # a short run learns more from each step
    warmup_steps = _WARMUP_ITERATIONS * _NUM_STEPS * num_envs
    return {
        "steps": steps,
        "action_repeat": repeat,
        "anneal": True,
        "gamma": _gamma(env, repeat),
        "num_envs": num_envs,
        "num_steps": _NUM_STEPS,
        "warmup_steps": warmup_steps,
        "buffer_size": min(max(transitions // _LEAST_TURNOVERS, 8 * warmup_steps), _BUFFER_SIZE),
    }


def _action_repeat(env: EnvLike) -> int:
    """An action that lasts longer changes the value by more, which the critic can then tell."""
    if not isinstance(env, Environment):
        return 1
    lasting = math.ceil(_HOLD_SECONDS / env.control_timestep() - 1e-6)
    return max(min(lasting, _MOST_REPEATS, env.step_limit // _LEAST_DECISIONS), 1)


def _gamma(env: EnvLike, repeat: int) -> float:
    if not isinstance(env, Environment):
        return 0.99
    share = repeat * env.control_timestep() / _HORIZON_SECONDS
    return round(1 - min(max(share, 0.005), 0.02), 4)
