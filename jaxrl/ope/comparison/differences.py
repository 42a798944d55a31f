"""The difference between two policies' values, with its 95% interval."""

import math
from typing import NamedTuple

import numpy as np

from jaxrl import ope
from jaxrl.ope.comparison.estimation import Figures
from jaxrl.ope.returns import ONE_MORE

_TAILS, _OUTWARD = np.array([0.025, 0.975]), np.array([-1, 1])
_ROUNDING = 1e-3  # of a mean weight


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
    pulls = np.abs(_extremes(distribution) - value) * ONE_MORE / count
    low, high = value + _OUTWARD * np.hypot([value - low, high - value], pulls)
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
            resamples, (gaps, distance) = np.subtract(*np.array(pair)), _gaps(first, second)
            added = _added(first.figures) + _added(second.figures)[::-1]
            paired = _spread(resamples, value) + distance * added
            if first.distribution is not None and gaps.any():
                centre = (first.figures["v_target"] + second.figures["v_target"]) / 2
                ends = _extremes(first.distribution)
                paired = np.maximum(paired, _padded(resamples, value, gaps, ends - centre))
            arms = np.fmin(arms, paired) + _unshared(first, second)
    low, high = np.where(np.isnan(arms), np.inf, arms) * _OUTWARD + value
    return value, float(low), float(high)


def _arms(own: Figures) -> np.ndarray:
    return np.array([own["v_target"] - own["v_target_low"], own["v_target_high"] - own["v_target"]])


def _spread(resamples: np.ndarray, value: float) -> np.ndarray:
    return np.maximum((np.quantile(resamples, _TAILS) - value) * _OUTWARD, 0)


def _added(own: Figures) -> np.ndarray:
    return np.maximum(_arms(own) - _spread(np.array(own["v_target_resamples"]), own["v_target"]), 0)


def _extremes(distribution: ope.ReturnDistribution) -> np.ndarray:
    returns = distribution.returns
    return np.array([returns.min(), returns.max()]) if returns.size else _OUTWARD * np.inf


def _gaps(first: Valued, second: Valued) -> tuple[np.ndarray, float]:
    """Between the episodes' weights, and from 0 to 1, their size relative to the weights' own."""
    if first.distribution is None or second.distribution is None:
        return np.zeros(0), 1.0
    a, b = first.distribution.weights, second.distribution.weights
    typical = (a - b) @ (a - b) / max(np.abs(a - b).sum(), 1e-300)
    return a - b, min(float(typical / max(a @ a, b @ b, 1e-300)), 1.0)


def _padded(resamples: np.ndarray, value: float, gaps: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The arms with one more episode, which either policy favours, and whose return is an end.

    The policies may differ on just those few episodes that would show a rare reward.
    """
    rng, arms = np.random.default_rng(0), np.zeros(2)
    for own in (x for x in (gaps[gaps > 0], gaps[gaps < 0]) if x.size):
        shares = rng.choice(own, len(resamples), p=own / own.sum())
        shares *= rng.exponential(size=len(resamples))
        arms = np.max([arms, *(_spread(resamples + shares * x, value) for x in ends)], axis=0)
    return arms


def _unshared(first: Valued, second: Valued) -> float:
    """What could be earned by weight that one policy clearly has in the logs, and the other not."""
    if first.distribution is None or second.distribution is None:
        return 0.0
    a = first.distribution.weights * first.figures.get("mean_weight", 1)
    b = second.distribution.weights * second.figures.get("mean_weight", 1)
    mass, error = abs(np.sum(a - b)), np.std(a - b) * math.sqrt(len(a) * first.distribution.agents)
    is_clear = mass > 3 * error + _ROUNDING
    return mass * np.ptp([0, *_extremes(first.distribution)]) if is_clear else 0.0
