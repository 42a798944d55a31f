"""Draws the rates that `throughput` measures."""

from __future__ import annotations

from collections.abc import Mapping

STYLES = {
    "jaxrl": ("#0072b2", "o"),
    "EnvPool": ("#d55e00", "s"),
    "dm_control": ("#009e73", "^"),
    "stock MJX": ("#777777", "D"),
}


def draw(rates: Mapping[str, Mapping[str, float]], cores: int, path: str) -> None:
    """`rates` has steps a second by task and simulator. Dots, since bars mislead on a log scale."""
    import matplotlib
    from matplotlib import figure, ticker

    canvas = figure.Figure(figsize=(8, 1 + 0.2 * len(rates)), layout="constrained")
    axes = canvas.subplots()
    for name, (colour, marker) in STYLES.items():
        if speeds := {task: row[name] for task, row in rates.items() if name in row}:
            points = list(speeds.values()), list(speeds)
            axes.scatter(*points, color=colour, marker=marker, label=name, zorder=2)
    for task, row in rates.items():
        label = f"{row['jaxrl'] / row['EnvPool']:.3g}x EnvPool"
        right = max(row.values()), task
        axes.annotate(label, right, (8, 0), textcoords="offset points", va="center", fontsize=9)

    axes.set(xscale="log", xlabel=f"environment steps a second, on {cores} CPU cores")
    axes.set(xlim=(None, 12 * axes.get_xlim()[1]), ylim=(len(rates) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside upper center", ncols=len(STYLES), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxrl"}):
        canvas.savefig(path, metadata={"Date": None})
