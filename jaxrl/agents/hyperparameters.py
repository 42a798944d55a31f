"""The values that hyperparameters may take, in Python and on the command line alike."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core import sharding
from jaxrl.policies import network


class Range(NamedTuple):
    """`holds` says which elements of an array are `wanted`. None that is NaN is."""

    wanted: str
    holds: Callable[[np.ndarray], np.ndarray]


SHARE = Range("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
NOT_NEGATIVE = Range("0 or more", lambda x: (x >= 0) & (x < np.inf))
POSITIVE = Range("above 0", lambda x: (x > 0) & (x < np.inf))
_LIMIT = Range("above 0", lambda x: x > 0)  # infinity stands for none

NO_MEMORY = (
    "cannot train a network with memory: it replays single steps, without what came before them. "
    "Use PPO, or wrappers.stack_observations."
)

FLOATS = {
    **dict.fromkeys(["gamma", "gae_lambda", "target_rate", "teacher_share"], SHARE),
    **dict.fromkeys(["learning_rate", "entropy_cost", "early_entropy"], NOT_NEGATIVE),
    **dict.fromkeys(["clip", "max_grad_norm"], _LIMIT),
    "initial_temperature": POSITIVE,
    "target_entropy": Range("finite", np.isfinite),
}


def check_floats(learner: object, ranges: Mapping[str, Range], at_run_time: bool) -> None:
    """Raises `ValueError` if a hyperparameter of `learner`, or any of a sweep's, is out of range.

    One that is traced has no value yet. With `at_run_time`, it is checked when the program runs.
    """
    for name in (x for x in ranges if hasattr(learner, x)):
        value, check = getattr(learner, name), functools.partial(_check_float, name, ranges[name])
        if not isinstance(value, jax.core.Tracer):
            check(value)
        elif at_run_time:
            jax.debug.callback(check, value)


def check_count(name: str, value: object, least: int = 1) -> None:
    """Raises unless `value` is a whole number from `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be a Python integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")


def check_sizes(learner: object, *names: str) -> None:
    """Raises unless those fields, and each of `hidden_sizes`, are whole numbers from 1."""
    for name in names:
        check_count(name, getattr(learner, name))
    check_widths("hidden_sizes", vars(learner)["hidden_sizes"])


def check_widths(name: str, sizes: object) -> None:
    if not isinstance(sizes, tuple | list):
        raise ValueError(f"{name} must be a tuple such as (64, 64), not {sizes!r}.")
    for size in sizes:
        check_count(f"Each of {name}", size)


def check_replay(learner: Any) -> None:
    """Raises unless the sizes and modules of a learner with a replay buffer can work."""
    check_sizes(learner, "num_updates", "batch_size", "buffer_size")
    check_count("warmup_steps", learner.warmup_steps, least=0)
    check_modules(learner)
    sharding.check_divides(learner.mesh, "batch_size", learner.batch_size)
    if network.is_recurrent(learner.actor) or network.is_recurrent(learner.critic):
        raise ValueError(f"{type(learner).__name__} {NO_MEMORY}")
    if learner.warmup_steps > learner.buffer_size:
        raise ValueError(
            f"warmup_steps ({learner.warmup_steps}) must fit in buffer_size "
            f"({learner.buffer_size})."
        )


def check_modules(learner: object) -> None:
    """Raises `TypeError` unless its `actor` and `critic` are each a module or None."""
    for role in ("actor", "critic"):
        if (module := getattr(learner, role)) is not None:
            network.check_module(role, module)


def _check_float(name: str, allowed: Range, value: object) -> None:
    array = np.asarray(value)
    if not jnp.issubdtype(array.dtype, np.number):
        raise ValueError(f"{name} must be a number, not {value!r}.")
    if not np.all(is_good := allowed.holds(array)):
        raise ValueError(f"{name} must be {allowed.wanted}, not {array[~is_good].flat[0]:g}.")
