"""Wrappers as plain data, which an environment reports and a policy remembers."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxrl._core import messages
from jaxrl._core.types import EnvLike, Json

REPEAT, RESCALE, STACK = "repeat_action", "rescale_action", "stack_observations"
OPTIONS, PIXELS = "replace", "pixels"
NAMES = OPTIONS, PIXELS, REPEAT, RESCALE, STACK
_OPTION_NAMES = "control_timestep", "flat_observation", "legacy_step", "time_limit"


class WrapperSpec(NamedTuple):
    """One call of a function in `jaxrl.wrappers`, or of `Environment.replace`.

    Attributes:
      name: the function's.
      arguments: those after the environment. Arrays are nested tuples. Those of `replace` are
        `(option, value)` pairs, in which None stands for infinity, as JSON has none.
      action_bounds: for `rescale_action`, the `(low, high)` that it maps actions onto, or None
        if the action is not one array with one such pair.
    """

    name: str
    arguments: tuple[Json, ...]
    action_bounds: tuple[Json, Json] | None = None


Wrappers = tuple[WrapperSpec, ...]
"""Innermost first."""


def of(env: EnvLike) -> Wrappers:
    """The wrappers of any environment. Only jaxrl's own have some."""
    wrappers = getattr(env, "wrappers", ())
    is_ours = isinstance(wrappers, tuple) and all(isinstance(x, WrapperSpec) for x in wrappers)
    return wrappers if is_ours else ()


def named(wrappers: Wrappers, name: str) -> Wrappers:
    return tuple(x for x in wrappers if x.name == name)


def without(wrappers: Wrappers, name: str) -> Wrappers:
    return tuple(x for x in wrappers if x.name != name)


def of_actions(wrappers: Wrappers) -> Wrappers:
    """Without those that change only what is observed."""
    return without(without(wrappers, PIXELS), STACK)


def of_options(changed: Mapping[str, Json]) -> Wrappers:
    """What stands for changing these options of an `Environment`."""
    pairs = tuple((name, None if x == math.inf else x) for name, x in sorted(changed.items()))
    return (WrapperSpec(OPTIONS, pairs),) if pairs else ()


def options(wrappers: Wrappers) -> dict[str, Json]:
    """The inverse of `of_options`."""
    pairs = (pair for spec in named(wrappers, OPTIONS) for pair in spec.arguments)
    return {name: math.inf if x is None else x for name, x in pairs}


def timestep_override(wrappers: Wrappers) -> float:
    """The `control_timestep` that replaces the task's own, or 0."""
    return options(wrappers).get("control_timestep", 0.0)


def action_repeat(wrappers: Wrappers) -> int:
    """How many of the task's steps an action lasts."""
    return math.prod(x.arguments[0] for x in named(wrappers, REPEAT))


def with_action_repeat(wrappers: Wrappers, times: int) -> Wrappers:
    """`wrappers`, in which an action lasts `times` steps. A repeat stays where the first was."""
    if times == action_repeat(wrappers):
        return wrappers
    innermost = len(named(wrappers, OPTIONS))
    place = next((i for i, x in enumerate(wrappers) if x.name == REPEAT), innermost)
    others, repeat = without(wrappers, REPEAT), (WrapperSpec(REPEAT, (times,)),) * (times != 1)
    return others[:place] + repeat + others[place:]


def stack_shape(wrappers: Wrappers) -> tuple[int, ...]:
    """The leading axes that stacking gives each array of an observation."""
    return tuple(x.arguments[0] for x in reversed(named(_outside_pixels(wrappers), STACK)))


def stack_lags(wrappers: Wrappers) -> np.ndarray:
    """Integers [*stack_shape]: how many steps old each observation in the stack is.

    Raises `ValueError` if the stack holds observations from between two actions.
    """
    lags = np.zeros((), int)
    for spec in _outside_pixels(wrappers):
        if spec.name == REPEAT and spec.arguments[0] > 1 and lags.any():
            raise ValueError(
                "The policy stacks observations from within a repeated action, which rows of one "
                "observation for each action lack. Each row must hold its whole stack."
            )
        if spec.name == STACK:
            lags = np.add.outer(np.arange(spec.arguments[0])[::-1], lags)
    return lags


def _outside_pixels(wrappers: Wrappers) -> Wrappers:
    """A stack within `pixels` leaves the image out, so it is no stack of whole observations."""
    return tuple(itertools.takewhile(lambda x: x.name != PIXELS, wrappers[::-1]))[::-1]


def as_tuples(array: ArrayLike) -> Json:
    """An array as a float or as nested tuples of floats, which hash."""
    array = np.asarray(array, float)
    return tuple(map(as_tuples, array)) if array.ndim else float(array)


def describe(wrappers: Wrappers) -> list[dict[str, Json]]:
    """For JSON."""
    return [{k: x for k, x in spec._asdict().items() if x is not None} for spec in wrappers]


def restore(description: Iterable[Mapping[str, Json]]) -> Wrappers:
    """The inverse of `describe`."""

    def frozen(x: Json) -> Json:
        return tuple(map(frozen, x)) if isinstance(x, list | tuple) else x

    wrappers = tuple(WrapperSpec(**{k: frozen(x) for k, x in y.items()}) for y in description)
    for spec in wrappers:
        if spec.name not in NAMES:
            raise ValueError(messages.unknown("wrapper", spec.name, NAMES))
    for name in options(wrappers).keys() - set(_OPTION_NAMES):
        raise ValueError(messages.unknown("option", name, _OPTION_NAMES))
    return wrappers
