"""The difference between two policies' values, with its 95% interval."""

import math
from typing import NamedTuple

import numpy as np

from jaxrl import ope
from jaxrl.ope.comparison.estimation import Figures

_TAILS = np.array([0.025, 0.975])


class Valued(NamedTuple):
    """One policy's estimate and, if that rests on trusted weights, the episodes' weights."""

    figures: Figures
    distribution: ope.ReturnDistribution | None = None


def of_logs(own: list[Figures], distribution: ope.ReturnDistribution) -> Valued:
    """The logging policy's mean return, from any policy's estimates."""
    first, count = own[0], own[0]["episodes"]
    reach = 1.96 * first["v_behavior_std"] / math.sqrt(count - 1) if count > 1 else math.inf
    value, name = first["v_behavior"], "v_behavior_resamples"
    resamples = next((x[name] for x in own if name in x), None) if count > 1 else None
    low, high = np.quantile(resamples, _TAILS) if resamples else (value - reach, value + reach)
    figures = {"v_target": value, "v_target_low": low, "v_target_high": high}
    return Valued(figures | {"v_target_resamples": resamples}, distribution)


def between(first: Valued, second: Valued) -> tuple[float, float, float]:
    """`first` minus `second`, and the ends of its interval.

    Both are valued on the same resamples, so the noise that they share cancels. What each one's
    interval adds to its resamples' is added here too, as far as their weights differ.
    """
    value = first.figures["v_target"] - second.figures["v_target"]
    arms = _arms(first.figures) + _arms(second.figures)[::-1]
    if all(pair := [x.figures.get("v_target_resamples") for x in (first, second)]):
        with np.errstate(invalid="ignore"):
            paired = _spread(np.subtract(*np.array(pair)), value)
            added = _added(first.figures) + _added(second.figures)[::-1]
            arms = np.fmin(arms, paired + _distance(first, second) * added)
    low, high = np.where(np.isnan(arms), np.inf, arms) * [-1, 1] + value
    return value, float(low), float(high)


def _arms(own: Figures) -> np.ndarray:
    return np.array([own["v_target"] - own["v_target_low"], own["v_target_high"] - own["v_target"]])


def _spread(resamples: np.ndarray, value: float) -> np.ndarray:
    return np.maximum((np.quantile(resamples, _TAILS) - value) * [-1, 1], 0)


def _added(own: Figures) -> np.ndarray:
    return np.maximum(_arms(own) - _spread(np.array(own["v_target_resamples"]), own["v_target"]), 0)


def _distance(first: Valued, second: Valued) -> float:
    """From 0 to 1: how much one more episode could move the difference, relative to a value."""
    if first.distribution is None or second.distribution is None:
        return 1.0
    a, b = first.distribution.weights, second.distribution.weights
    gaps = np.abs(a - b)
    return min(float(gaps @ gaps / max(gaps.sum(), 1e-300) / max(a @ a, b @ b, 1e-300)), 1.0)
