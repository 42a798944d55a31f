"""The summary's sentences and tables as plain strings, for the terminal and the page alike."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

from jaxrl._core.types import Json
from jaxrl.ope.comparison.estimation import BUILT_IN
from jaxrl.ope.comparison.verdicts import UNTRUSTED as UNTRUSTED

WORDS = ("Policy", "Verdict", "Estimator")
"""The columns that do not hold numbers."""


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]  # cells by header


def title(method: str) -> str:
    return BUILT_IN[method][1] if method in BUILT_IN else method


def introduction(summary: Json) -> str:
    return (
        f"{summary['logs']} holds {summary['episodes']:,} episodes in {summary['rows']:,} rows. "
        f"A value is the expected return over {summary['horizon']:,} steps, discounted by "
        f"{summary['gamma']:g}, of a policy's {'mode' if summary['deterministic'] else 'samples'}. "
        f"The logs' own value is {_number(summary['v_behavior'])}."
    )


def ranking(summary: Json, method: str) -> Table:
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
        if method in summary["with_weights"]:
            cells["ESS"] = _number(own["ess"])
        elif own.get("novelty") is not None:
            cells["Novelty"] = f"{own['novelty']:.0%}"
        rows.append(cells | {"Verdict": own["verdict"]})
    name = f"{title(method)} ({method})" if method in BUILT_IN else method
    return Table(name[0].upper() + name[1:], rows)


def comparison(summary: Json) -> Table:
    rows = []
    for rank, row in enumerate(summary["policies"], 1):
        rows.append({"#": str(rank), "Policy": row["policy"]})
        for method, own in row["estimates"].items():
            rows[-1][method] = _number(own["v_target"]) + "!" * (own["verdict"] == UNTRUSTED)
    return Table("Every estimator (! means: do not trust)", rows)


def scores(summary: Json) -> Table:
    keys = {"Spearman": "spearman", "Regret@1": "normalized_regret", "Mean error": "absolute_error"}
    rows = [
        {"Estimator": title(method)} | {header: _number(own[x]) for header, x in keys.items()}
        for method, own in summary["scores"].items()
    ]
    return Table("Against the truth (regret is a share of the true values' range)", rows)


def warnings(summary: Json) -> Iterator[str]:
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
