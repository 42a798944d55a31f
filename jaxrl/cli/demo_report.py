"""Shows the demo's summary, as text and as a picture."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Column, Table

POLICY, PICTURE, SUMMARY = "policy", "demo.png", "summary.json"


def show(summary: dict[str, Any], out: Path, console: Console) -> None:
    console.print(
        f"\nAfter {summary['steps']:,} steps of {summary['task']} on the {summary['engine']} "
        f"engine, the return is {summary['return']:.0f} ± {summary['return_standard_error']:.2f} "
        f"over {summary['episodes']} fresh episodes. Diverged episodes: {summary['diverged']}.\n\n"
        f"Below, a policy's skill runs from 0% (random) to 100% (trained). The value of its first "
        f"{summary['horizon']} steps is estimated from {summary['logged_episodes']:,} episodes "
        f"logged at {summary['logging_skill']:.0%}."
    )
    headers = ("Skill", "True value", "IS", "Weighted IS", "ESS")
    table = Table(*(Column(h, justify="right") for h in headers), "Verdict", box=box.SIMPLE_HEAD)
    for row in summary["estimates"]:
        table.add_row(
            f"{row['skill']:.1%}",
            f"{row['true']:.3f} ± {row['true_standard_error']:.3f}",
            f"{row['is']:.3f}",
            f"{row['wis']:.3f}",
            f"{row['ess']:,.0f}",
            "usable" if row["trusted"] else "do not trust",
            style=None if row["trusted"] else "yellow",
        )
    console.print(table)
    console.print(
        "IS is importance sampling, ± is a standard error, and ESS is the effective sample size. "
        f"Below an ESS of {summary['trusted_ess']}, a few logged episodes carry all the weight: "
        "the policy is too far from the logs for importance sampling to say anything about it. "
        "Above that, plain IS is still noisy, so rank policies by the weighted estimate.\n"
    )
    console.print(f"Wrote {POLICY}, {PICTURE} and {SUMMARY} in {out}", soft_wrap=True)


def plot(summary: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    _plot_curve(left, summary)
    _plot_estimates(right, summary)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower center")
    figure.savefig(path, dpi=130)


def _plot_curve(axes: Axes, summary: dict[str, Any]) -> None:
    steps = [point["steps"] / 1e6 for point in summary["curve"]]
    axes.plot(steps, [point["return"] for point in summary["curve"]], label="while exploring")
    final = f"final policy's mode: {summary['return']:.0f}"
    axes.axhline(summary["return"], color="black", linestyle=":", label=final)
    axes.set(title=f"PPO on {summary['task']}", xlabel="million steps", ylabel="return")
    axes.set(xlim=(0, summary["steps"] / 1e6), ylim=(0, 1100))


def _plot_estimates(axes: Axes, summary: dict[str, Any]) -> None:
    rows = summary["estimates"]
    places = range(len(rows))
    truths = [row["true"] for row in rows]
    axes.plot(places, truths, "_", color="black", markersize=30, label="simulated truth")
    for name, label, marker, shift in (("is", "IS", "s", -0.1), ("wis", "weighted IS", "o", 0.1)):
        axes.plot([i + shift for i in places], [row[name] for row in rows], marker, label=label)
    for number, place in enumerate(i for i in places if not rows[i]["trusted"]):
        warning = None if number else f"ESS below {summary['trusted_ess']}: do not trust"
        axes.axvspan(place - 0.5, place + 0.5, color="0.92", zorder=0, label=warning)
    axes.set_xticks(places, [f"{row['skill']:.1%}\nESS {row['ess']:,.0f}" for row in rows])
    axes.set(title=f"Estimates from logs at {summary['logging_skill']:.0%} skill")
    axes.set(xlabel="skill of the policy", ylabel=f"value of the first {summary['horizon']} steps")
    axes.set(xlim=(-0.5, len(rows) - 0.5))
