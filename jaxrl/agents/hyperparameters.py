"""The values that hyperparameters may take, in Python and on the command line alike."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.policies import network


class Range(NamedTuple):
    """`holds` says which elements of an array are `wanted`. None that is NaN is."""

    wanted: str
    holds: Callable[[np.ndarray], np.ndarray]


SHARE = Range("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
NOT_NEGATIVE = Range("0 or more", lambda x: (x >= 0) & (x < np.inf))
POSITIVE = Range("above 0", lambda x: (x > 0) & (x < np.inf))
_LIMIT = Range("above 0", lambda x: x > 0)  # infinity stands for none

FLOATS = {
    **dict.fromkeys(["gamma", "gae_lambda", "target_rate"], SHARE),
    **dict.fromkeys(["learning_rate", "entropy_cost"], NOT_NEGATIVE),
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
    sizes = vars(learner)["hidden_sizes"]
    if not isinstance(sizes, tuple | list):
        raise ValueError(f"hidden_sizes must be a tuple such as (64, 64), not {sizes!r}.")
    for size in sizes:
        check_count("Each of hidden_sizes", size)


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
