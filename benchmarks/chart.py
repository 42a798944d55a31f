"""Draws the rates that `throughput` measures, and the returns that `returns` does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Table = Mapping[str, Mapping[str, float]]

STYLES = {
    "jaxrl": ("#0072b2", "o"),
    "EnvPool": ("#d55e00", "s"),
    "dm_control": ("#009e73", "^"),
    "stock MJX": ("#777777", "D"),
}
LEARNERS = dict(zip(("jaxrl", "TD-MPC2", "DreamerV3", "SAC"), STYLES.values(), strict=True))


def draw(rates: Table, cores: int, path: str) -> None:
    """`rates` has steps a second by task and simulator. Dots, since bars mislead on a log scale."""
    from matplotlib import ticker

    axes = _dots(rates, STYLES)
    for task, row in rates.items():
        label = f"{row['jaxrl'] / row['EnvPool']:.3g}x EnvPool"
        right = max(row.values()), task
        axes.annotate(label, right, (8, 0), textcoords="offset points", va="center", fontsize=9)

    axes.set(xscale="log", xlabel=f"environment steps a second, on {cores} CPU cores")
    axes.set(xlim=(None, 12 * axes.get_xlim()[1]))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    _save(axes, path)


def draw_returns(returns: Table, path: str) -> None:
    """`returns` is by task and learner."""
    axes = _dots(returns, LEARNERS)
    axes.set(
        xlim=(-20, 1020), xlabel="mean return; the others' as published, after a million steps"
    )
    _save(axes, path)


def _dots(table: Table, styles: Mapping[str, tuple[str, str]]) -> Any:
    from matplotlib import figure

    canvas = figure.Figure(figsize=(8, 1 + 0.2 * len(table)), layout="constrained")
    axes = canvas.subplots()
    for name, (colour, marker) in styles.items():
        if found := {task: row[name] for task, row in table.items() if name in row}:
            points, layer = (list(found.values()), list(found)), 2 + (name == "jaxrl")
            axes.scatter(*points, color=colour, marker=marker, label=name, zorder=layer)
    axes.set(ylim=(len(table) - 0.5, -0.5))
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside upper center", ncols=len(styles), frameon=False)
    return axes


def _save(axes: Any, path: str) -> None:
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxrl"}):
        axes.figure.savefig(path, metadata={"Date": None})
