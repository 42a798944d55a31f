"""The decision in words."""

import math
from collections.abc import Sequence

from jaxrl.ope.comparison.decision import Decision
from jaxrl.ope.comparison.inputs import LOGS

_MOST_NAMED = 5


def decide(decision: Decision) -> str:
    """Which policy is the best, if that is shown, and whether any beats the logging policy."""
    return " ".join(filter(None, [_of_candidates(decision), _of_logs(decision)]))


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "none"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"


def interval(low: float | None, high: float | None) -> str:
    low, high = (x if x is not None and math.isfinite(x) else None for x in (low, high))
    if low is None:
        return "unbounded" if high is None else f"up to {number(high)}"
    return f"from {number(low)} up" if high is None else f"{number(low)} to {number(high)}"


def _of_candidates(decision: Decision) -> str | None:
    first, *others = decision.ranking
    if not others:
        return None
    if decision.winner:
        return f"{first} is the best: it beats {others[0]} by {_gap(decision, first, others[0])}."
    trusted = list(filter(decision.is_trusted, decision.ranking))
    if not trusted:
        return f"There is no winner: {first} ranks first, but no estimate can be trusted."
    leader, doubtful = trusted[0], [x for x in decision.ranking if x not in trusted]
    rivals = [
        x for x in decision.ranking if x != leader and not decision.difference(leader, x)[1] > 0
    ]
    if rival := next((x for x in rivals if x in trusted), None):
        gap = _gap(decision, leader, rival)
        return f"There is no winner: {leader} leads {rival} by {gap}, which could be chance."
    start = f"There is no winner, as the logs say too little of {_listed(rivals or doubtful)}."
    if len(trusted) == 1:
        return start
    gap = _gap(decision, leader, trusted[1])
    return f"{start} Of the others, {leader} is the best: it beats {trusted[1]} by {gap}."


def _of_logs(decision: Decision) -> str:
    if not (better := decision.beat_logs):
        if len(decision.ranking) > 1:
            return "No candidate is shown to beat the logging policy."
        gap = _gap(decision, only := decision.ranking[0], LOGS)
        doubt = "" if decision.is_trusted(only) else ", by an estimate that cannot be trusted"
        return f"{only} is not shown to beat the logging policy: the difference is {gap}{doubt}."
    start = f"{better[0]} beats the logging policy by {_gap(decision, better[0], LOGS)}"
    verb = "do" if len(better) > 2 else "does"
    return f"{start}, and so {verb} {_listed(better[1:])}." if better[1:] else f"{start}."


def _gap(decision: Decision, first: str, second: str) -> str:
    value, *ends = decision.difference(first, second)
    return f"{number(value)} (95% interval {interval(*ends)})"


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
