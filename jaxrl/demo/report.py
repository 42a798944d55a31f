"""Shows the demo's summary, as text and as a picture."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jaxrl._core.types import Json
from jaxrl.ope.comparison.sentences import interval

POLICY, PICTURE, SUMMARY = "policy", "demo.png", "summary.json"
ESTIMATORS = {"is": "IS", "wis": "WIS", "wdr": "WDR", "fqe": "FQE", "model": "Model"}


def show(summary: Json, out: Path, console: Console) -> None:
    console.print(
        f"\nAfter {summary['steps']:,} steps of {summary['task']} on the {summary['engine']} "
        f"engine, the return is {summary['return']:.0f} ± {summary['return_standard_error']:.2f} "
        f"over {summary['episodes']} fresh episodes. Diverged episodes: {summary['diverged']}.\n\n"
        f"Below, a policy's skill runs from 0% (random) to 100% (trained). The value of its first "
        f"{summary['horizon']} steps is estimated from {summary['logged_episodes']:,} episodes "
        f"logged at {summary['logging_skill']:.0%}."
    )
    console.print(f"\n{summary['decision']}", style="bold")
    ranking = _table("#", "Skill", "True value", "Estimate", "95% interval", "By")
    for row in sorted(summary["estimates"], key=lambda row: row["rank"]):
        truth, by = f"{row['true']:.3f} ± {row['true_standard_error']:.3f}", row["by"]
        cells = truth, _cell(row, by), interval(*row["intervals"][by]), ESTIMATORS[by]
        ranking.add_row(str(row["rank"]), f"{row['skill']:.1%}", *cells)
    every = _table("Skill", "ESS", *ESTIMATORS.values())
    for row in summary["estimates"]:
        estimates = (_cell(row, x) for x in ESTIMATORS)
        every.add_row(f"{row['skill']:.1%}", f"{row['ess']:,.0f}", *estimates)
    console.print(ranking, every)
    console.print(
        "± is a standard error, and ! means: do not trust. Importance sampling (IS), its weighted "
        "form (WIS) and weighted doubly robust (WDR) reweight the logs. They tell close policies "
        "apart, but say little below an effective sample size (ESS) of "
        f"{summary['trusted_ess']}. Fitted Q evaluation (FQE) and the model of the dynamics reach "
        "further, but blur small differences. So each policy is ranked by its soundest estimate.\n"
    )
    console.print(f"Wrote {POLICY}, {PICTURE} and {SUMMARY} in {out}", soft_wrap=True)


def plot(summary: Json, path: Path) -> None:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(4, 5))
    _plot_curve(left, summary)
    _plot_estimates(right, summary)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    left.legend(frameon=False, loc="lower center")
    right.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=130)


def _table(*headers: str) -> Table:
    columns = (Column(header, justify="right") for header in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True)


def _cell(row: Json, estimator: str) -> Text:
    value = "none" if row[estimator] is None else f"{row[estimator]:.3f}"
    return Text(f"{value}!", "yellow") if estimator in row["untrusted"] else Text(value)


def _plot_curve(axes: Axes, summary: Json) -> None:
    steps = [point["steps"] / 1e6 for point in summary["curve"]]
    axes.plot(steps, [point["return"] for point in summary["curve"]], label="while exploring")
    final = f"final policy's mode: {summary['return']:.0f}"
    axes.axhline(summary["return"], color="black", linestyle=":", label=final)
    axes.set(title=f"PPO on {summary['task']}", xlabel="million steps", ylabel="return")
    axes.set(xlim=(0, summary["steps"] / 1e6), ylim=(0, 1100))


def _plot_estimates(axes: Axes, summary: Json) -> None:
    rows = summary["estimates"]
    places = range(len(rows))
    truths = [row["true"] for row in rows]
    axes.plot(places, truths, "_", color="black", markersize=44)
    axes.plot([], "_", color="black", markersize=14, label="simulated truth")
    for number, (name, label) in enumerate(ESTIMATORS.items()):
        color, shifted = f"C{number}", [place + 0.14 * (number - 2) for place in places]
        fills = ["white" if name in row["untrusted"] else color for row in rows]
        axes.scatter(shifted, [row[name] for row in rows], c=fills, edgecolors=color, zorder=3)
        axes.plot([], "o", color=color, label=label)
        lows, highs = np.array([row["intervals"][name] for row in rows], float).T
        lines = [[(x, low), (x, high)] for x, low, high in zip(shifted, lows, highs, strict=True)]
        axes.add_collection(LineCollection(lines, color=color, alpha=0.5), autolim=False)
    axes.plot([], "o", color="0.4", markerfacecolor="white", label="do not trust")
    axes.set_xticks(places, [f"{row['skill']:.1%}\nESS {row['ess']:,.0f}" for row in rows])
    axes.set(
        title=f"Estimates and 95% intervals, from logs at {summary['logging_skill']:.0%} skill"
    )
    axes.set(xlabel="skill of the policy", ylabel=f"value of the first {summary['horizon']} steps")
    axes.set(xlim=(-0.5, len(rows) - 0.5))
