"""The summary's sentences and tables as plain strings, for the terminal and the page alike."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

from jaxrl.cli.ope.estimation import METHODS, WITH_WEIGHTS
from jaxrl.cli.ope.verdicts import UNTRUSTED

Summary = dict[str, Any]
WORDS = ("Policy", "Verdict", "Estimator")
"""The columns that do not hold numbers."""


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    rows: list[dict[str, str]]  # cells by header


def introduction(summary: Summary) -> str:
    return (
        f"{summary['logs']} holds {summary['episodes']:,} episodes in {summary['rows']:,} rows. "
        f"A value is the expected return over {summary['horizon']:,} steps, discounted by "
        f"{summary['gamma']:g}, of a policy's {'mode' if summary['deterministic'] else 'samples'}. "
        f"The logs' own value is {_number(summary['v_behavior'])}."
    )


def ranking(summary: Summary, method: str) -> Table:
    """One estimator's results, with the policies in the summary's order."""
    rows = []
    for rank, row in enumerate(summary["policies"], 1):
        own = row["estimates"][method]
        low, high = own["v_target_low"], own["v_target_high"]
        cells = {"#": str(rank), "Policy": row["policy"], "Value": _number(own["v_target"])}
        is_bounded = low is not None and high is not None
        cells["95% interval"] = f"{_number(low)} to {_number(high)}" if is_bounded else "unbounded"
        if row["truth"] is not None:
            cells["Truth"] = _number(row["truth"])
        if method in WITH_WEIGHTS:
            cells["ESS"] = _number(own["ess"])
        elif method == "model":
            cells["Novelty"] = f"{own['novelty']:.0%}"
        rows.append(cells | {"Verdict": own["verdict"]})
    return Table(f"{METHODS[method][0].upper()}{METHODS[method][1:]} ({method})", rows)


def comparison(summary: Summary) -> Table:
    def cell(own: dict[str, Any]) -> str:
        return _number(own["v_target"]) + ("!" if own["verdict"] == UNTRUSTED else "")

    rows = [
        {"#": str(rank), "Policy": row["policy"]}
        | {x: cell(own) for x, own in row["estimates"].items()}
        for rank, row in enumerate(summary["policies"], 1)
    ]
    return Table("Every estimator (! means: do not trust)", rows)


def scores(summary: Summary) -> Table:
    headers = {
        "spearman": "Spearman",
        "normalized_regret": "Regret@1",
        "absolute_error": "Mean error",
    }
    rows = [
        {"Estimator": METHODS[method]}
        | {text: _number(own[name]) for name, text in headers.items()}
        for method, own in summary["scores"].items()
    ]
    return Table("Against the truth (regret is a share of the true values' range)", rows)


def warnings(summary: Summary) -> Iterator[str]:
    """Each warning once, with the policies and estimators that it is about."""
    subjects = collections.defaultdict(list)
    for row in summary["policies"]:
        methods = collections.defaultdict(list)
        for method, own in row["estimates"].items():
            for warning in own["warnings"]:
                methods[warning].append(method)
        for warning, names in methods.items():
            subjects[warning, ", ".join(names)].append(row["policy"])
    for (warning, listed), policies in subjects.items():
        is_all = 1 < len(policies) == len(summary["policies"])
        yield f"{'Every policy' if is_all else ', '.join(policies)} ({listed}): {warning}"


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"
