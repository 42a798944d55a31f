"""The summary's tables and lists as plain strings, for the terminal and the page alike."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

from jaxrl._core.types import Json
from jaxrl.ope.comparison.estimation import BUILT_IN
from jaxrl.ope.comparison.sentences import interval, number
from jaxrl.ope.trust import UNTRUSTED as UNTRUSTED

WORDS = ("Policy", "Verdict", "Estimator", "By", "Settings")
"""The columns that do not hold numbers."""


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]  # cells by header


def title(method: str) -> str:
    return BUILT_IN[method][1] if method in BUILT_IN else method


def introduction(summary: Json) -> str:
    steps = "one step" if summary["horizon"] == 1 else f"{summary['horizon']:,} steps"
    discount = f", discounted by {summary['gamma']:g}," * (summary["horizon"] > 1)
    return (
        f"{summary['logs']} holds {summary['episodes']:,} episodes in {summary['rows']:,} rows. "
        f"A value is the expected return over {steps}{discount} of a policy's "
        f"{'mode' if summary['deterministic'] else 'samples'}. "
        f"The logs' own value is {number(summary['v_behavior'])}."
    )


def overview(summary: Json) -> list[Table]:
    """Those that the terminal shows."""
    shown = [ranking(summary), differences(summary), tails(summary)]
    shown += [comparison(summary)] * (len(summary["estimators"]) > 1) + [scores(summary)]
    return [table for table in shown if table.rows]


def ranking(summary: Json, method: str | None = None) -> Table:
    """One estimator's results, or else the recommended ones, in the order of the ranking."""
    rows = []
    for start, row in _numbered(summary):
        if (own := row["estimates"].get(method or row["recommended"])) is None:
            continue
        cells = start | {"Value": number(own["v_target"])}
        cells["95% interval"] = interval(own["v_target_low"], own["v_target_high"])
        if row["truth"] is not None:
            cells["Truth"] = number(row["truth"])
        if method is None:
            cells["By"] = row["recommended"]
        elif method in summary["with_weights"]:
            cells["ESS"] = number(own["ess"])
        elif own.get("novelty") is not None:
            cells["Novelty"] = f"{own['novelty']:.0%}"
        rows.append(cells | {"Verdict": own["verdict"]})
    if method is None:
        return Table("Ranking, by the soundest estimate of each", rows)
    name = f"{title(method)} ({method})" if method in BUILT_IN else method
    return Table(name[0].upper() + name[1:], rows)


def differences(summary: Json) -> Table:
    def cell(value: float | None, low: float | None, high: float | None) -> str:
        return f"{number(value)} ({interval(low, high)})"

    rows = [start | {"Minus the logs": cell(*row["to_logs"])} for start, row in _numbered(summary)]
    for place, row in enumerate(summary["policies"] if len(rows) > 1 else ()):
        rows[place]["Minus #1"] = cell(*row["to_first"]) if place else ""
    return Table("Differences, with paired 95% intervals", rows)


def tails(summary: Json) -> Table:
    found = [(start, row["returns"]) for start, row in _numbered(summary) if row["returns"]]
    if found and summary["logged_returns"]:
        found.append(({"#": "", "Policy": "the logs"}, summary["logged_returns"]))
    rows = [
        start
        | {f"{x}%": number(own["percentiles"][x]) for x in ("10", "50", "90")}
        | {"CVaR": number(own["cvar"][0]), "95% interval": interval(*own["cvar"][1:])}
        for start, own in found
    ]
    return Table("Percentiles of the return, and the mean of its worst 10% (CVaR)", rows)


def comparison(summary: Json) -> Table:
    def cell(own: Json) -> str:
        return "" if own is None else number(own["v_target"]) + "!" * (not own["trusted"])

    rows = [
        start | {method: cell(row["estimates"].get(method)) for method in summary["estimators"]}
        for start, row in _numbered(summary)
    ]
    return Table("Every estimator (! means: do not trust)", rows)


def scores(summary: Json) -> Table:
    keys = {"Spearman": "spearman", "Regret@1": "normalized_regret", "Mean error": "absolute_error"}
    rows = [
        {"Estimator": title(method)} | {header: number(own[x]) for header, x in keys.items()}
        for method, own in (summary["scores"] or {}).items()
    ]
    return Table("Against the truth (regret is a share of the true values' range)", rows)


def settings(summary: Json) -> Table:
    def call(node: Json) -> str:
        if not isinstance(node, dict):
            return str(node)
        arguments = (f"{name}={call(x)}" for name, x in node.items() if name != "class")
        return f"{node['class']}({', '.join(arguments)})"

    rows = [{"Estimator": name, "Settings": call(x)} for name, x in summary["options"].items()]
    return Table("The estimators' settings", rows)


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


def _numbered(summary: Json) -> Iterator[tuple[dict[str, str], Json]]:
    """Each policy's first cells, and its part of the summary."""
    for place, row in enumerate(summary["policies"], 1):
        yield {"#": str(place), "Policy": row["policy"]}, row
