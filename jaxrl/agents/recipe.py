"""The settings that `jaxrl.train` gives its learners, from a task's sizes and time step alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import jax

from jaxrl._core.types import EnvLike
from jaxrl.control import Environment, wrapper_specs

_HOLD_SECONDS, _MOST_REPEATS, _LEAST_DECISIONS = 0.05, 4, 100  # the last, of an episode
_HORIZON_SECONDS = 2.0
_LARGE = 8  # coordinates of an action, beyond which a task is slow to simulate and to learn
_ITERATIONS, _LEAST_ITERATIONS, _WARMUP_ITERATIONS = 2500, 500, 8
_BUFFER_SIZE = 200_000  # old steps are of little use, where new ones are cheap
_LARGEST_SHARE = 8  # the warm-up and the buffer are at most one in so many of the run's steps
_LESSONS = 250 * 2048  # the observations that a student is shown


def for_svg(env: EnvLike, given: Mapping[str, Any]) -> dict[str, object]:
    """Settings for `env`, which suit those that are `given`."""
    repeat = given.get("action_repeat") or _action_repeat(env)
    stride = repeat * wrapper_specs.action_repeat(wrapper_specs.of(env))
    is_large = sum(math.prod(x.shape) for x in jax.tree.leaves(env.action_spec())) > _LARGE
    num_envs = max(given.get("num_envs", 32 if is_large else 128), 1)
    num_steps = max(given.get("num_steps", 32), 1)
    steps = given.get("steps") or (1 + is_large) * _ITERATIONS * num_envs * num_steps * stride

    # A short run takes smaller iterations, and so learns more from each step.
    largest, share = steps // stride / _LEAST_ITERATIONS, steps // stride // _LARGEST_SHARE
    while "num_envs" not in given and num_envs > 8 and num_envs * num_steps > largest:
        num_envs //= 2
    while "num_steps" not in given and num_steps > 4 and num_envs * num_steps > largest:
        num_steps //= 2
    usual_warmup = _WARMUP_ITERATIONS * num_envs * num_steps
    buffer_size = max(min(max(share, 8 * usual_warmup), _BUFFER_SIZE), 2 * usual_warmup)
    return {
        "steps": steps,
        "action_repeat": repeat,
        "anneal": True,
        "gamma": _gamma(env, repeat),
        "num_envs": num_envs,
        "num_steps": num_steps,
        "warmup_steps": min(usual_warmup, share, given.get("buffer_size", buffer_size)),
        "buffer_size": max(buffer_size, given.get("warmup_steps", 0)),
    }


def for_dagger(env: EnvLike, given: Mapping[str, Any]) -> dict[str, object]:
    """The teacher is trained with the same repeat."""
    repeat = given.get("action_repeat") or _action_repeat(env)
    stride = repeat * wrapper_specs.action_repeat(wrapper_specs.of(env))
    return {"steps": _LESSONS * stride, "action_repeat": repeat, "anneal": True}


def _action_repeat(env: EnvLike) -> int:
    """An action that lasts longer changes the value by more, which the critic can then tell."""
    wrappers = wrapper_specs.without(wrapper_specs.of(env), wrapper_specs.OPTIONS)
    if not isinstance(env, Environment) or wrappers:
        return 1  # wrappers of the user's own say how the policy is to be run
    lasting = math.ceil(_HOLD_SECONDS / env.control_timestep() - 1e-6)
    return max(min(lasting, _MOST_REPEATS, env.step_limit // _LEAST_DECISIONS), 1)


def _gamma(env: EnvLike, repeat: int) -> float:
    if not isinstance(env, Environment):
        return 0.99
    share = repeat * env.control_timestep() / _HORIZON_SECONDS
    return round(1 - min(max(share, 0.005), 0.02), 4)
