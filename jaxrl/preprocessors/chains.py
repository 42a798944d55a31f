"""Chains of preprocessors, and how a checkpoint stores them."""

import dataclasses
from collections.abc import Sequence

from jaxrl._core.types import Json, Preprocessor
from jaxrl.preprocessors.select import SelectColumns
from jaxrl.preprocessors.standardize import Standardize

Step = SelectColumns | Standardize
_KINDS: dict[str, type[Step]] = {"SelectColumns": SelectColumns, "Standardize": Standardize}


def steps_of(preprocessor: Preprocessor) -> list[Step]:
    """Those of None, one of this module's preprocessors, or a list of them."""
    steps = preprocessor if isinstance(preprocessor, list | tuple) else [preprocessor]
    if preprocessor is not None and not all(type(step) in _KINDS.values() for step in steps):
        raise TypeError(
            "Only SelectColumns, Standardize and lists of them can be chained, saved or exported, "
            f"not {preprocessor!r}."
        )
    return [] if preprocessor is None else list(steps)


def describe(preprocessor: Preprocessor) -> list[dict[str, Json]]:
    """As a checkpoint stores it."""
    return [{"class": type(x).__name__} | dataclasses.asdict(x) for x in steps_of(preprocessor)]


def restore(description: Sequence[dict[str, Json]]) -> Step | list[Step] | None:
    steps = [_KINDS[x.pop("class")](**x) for x in map(dict, description)]
    return steps[0] if len(steps) == 1 else steps or None
