"""The HTML report."""

import base64
import io
import math
import warnings

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl._core.types import Json
from jaxrl.ope.comparison import tables
from jaxrl.ope.trust import LEAST_ESS, MOST_NOVELTY, UNTRUSTED

_BLUE, _AMBER = "#1f66b3", "#d98a00"
_LONGEST_NAME, _MOST_CURVES = 24, 10


def render(summary: Json) -> str:
    loader = jinja2.PackageLoader("jaxrl.ope.comparison", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    plots = _differences, _returns, _intervals, _diagnostics
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables have the name, under its number
        pictures = {plot.__name__.strip("_"): plot(summary) for plot in plots}
    return pages.get_template("report.html").render(summary=summary, tables=tables, **pictures)


def _differences(summary: Json) -> str:
    figure, (axes,) = _figure(1, summary)
    rows = summary["policies"]
    is_trusted = np.array([x["estimates"][x["recommended"]]["trusted"] for x in rows])
    axes.axvline(0, color="0.6", linestyle=":", label="the logs")
    values, lows, highs = np.array([x["to_logs"] for x in rows], float).T
    _draw_intervals(axes, values, lows, highs, is_trusted)
    axes.set_xlabel("value, less the logging policy's")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return _png(figure)


def _returns(summary: Json) -> str | None:
    named = zip(_names(summary), (row["returns"] for row in summary["policies"]), strict=True)
    if not (curves := [x for x in named if x[1]][:_MOST_CURVES]):
        return None
    axes = (figure := Figure(figsize=(7, 3), layout="constrained")).add_subplot()
    for name, own in [*curves, ("the logs", summary["logged_returns"])]:
        style: Json = {"color": "0.4", "linestyle": ":"} if own is summary["logged_returns"] else {}
        shares, values = list(map(int, own["percentiles"])), list(own["percentiles"].values())
        axes.plot(values, shares, label=name, **style)
    axes.set(xlabel="return", ylabel="% of episodes at or below")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return _png(figure)


def _intervals(summary: Json) -> str:
    """A panel for each estimator, as one's wild estimates would flatten the others'."""
    figure, panels = _figure(len(summary["estimators"]), summary)
    for axes, method in zip(panels, summary["estimators"], strict=True):
        names = "v_target", "v_target_low", "v_target_high", "trusted"
        values, lows, highs, trusted = (_column(summary, method, x) for x in names)
        axes.axvline(summary["v_behavior"], color="0.6", linestyle=":", label="the logs' value")
        _draw_intervals(axes, values, lows, highs, trusted == 1)
        if summary["scores"]:
            truths = [row["truth"] for row in summary["policies"]]
            axes.plot(truths, range(len(truths)), "|", color="black", markersize=14, label="truth")
        axes.set(title=tables.title(method), xlabel="value")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return _png(figure)


def _diagnostics(summary: Json) -> str | None:
    sizes, novelties = (
        [
            x
            for method in summary["estimators"]
            if np.isfinite(x := _column(summary, method, name)).any()
        ]
        for name in ("ess", "novelty")
    )
    if not (sizes or novelties):
        return None
    figure, panels = _figure(bool(sizes) + bool(novelties), summary)
    places = range(len(summary["policies"]))
    if sizes:
        panels[0].barh(places, np.fmax.reduce(sizes), color=_BLUE)
        panels[0].axvline(LEAST_ESS, color=_AMBER)
        panels[0].set(title="ESS: trust right of the line", xlabel="effective episodes")
        panels[0].set(xlim=(0.5, 2 * max(LEAST_ESS, summary["episodes"])), xscale="log")
        panels[0].xaxis.set_major_formatter("{x:,.0f}")
    if novelties:
        panels[-1].barh(places, 100 * novelties[0], color=_BLUE)
        panels[-1].axvline(100 * MOST_NOVELTY, color=_AMBER)
        panels[-1].set(title="novelty: trust left of the line", xlabel="% of simulated time")
    return _png(figure)


def _draw_intervals(
    axes: Axes, values: np.ndarray, lows: np.ndarray, highs: np.ndarray, is_trusted: np.ndarray
) -> None:
    places = np.arange(len(values))
    for label, color, rows in ("estimate", _BLUE, is_trusted), (UNTRUSTED, _AMBER, ~is_trusted):
        axes.hlines(places[rows], lows[rows], highs[rows], color=color)
        axes.plot(values[rows], places[rows], "o", color=color, label=label)


def _figure(count: int, summary: Json) -> tuple[Figure, list[Axes]]:
    """With a line for each policy in every panel."""
    rows, columns, names = math.ceil(count / 3), min(count, 3), _names(summary)
    size = max(3.1 * columns + 1.5, 7), rows * max(2.2, 1.2 + 0.22 * len(names))
    figure = Figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for number, axes in enumerate(panels):
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_yticks(range(len(names)), [] if number % columns else names)
        axes.set_ylim(len(names) - 0.4, -0.6)
    return figure, panels


def _names(summary: Json) -> list[str]:
    """With their numbers in the tables. Long ones keep their ends, where paths differ."""
    names = (" ".join(row["policy"].split()) for row in summary["policies"])
    short = (x if len(x) <= _LONGEST_NAME else f"…{x[1 - _LONGEST_NAME :]}" for x in names)
    return [f"#{place} {name}" for place, name in enumerate(short, 1)]


def _column(summary: Json, method: str, name: str) -> np.ndarray:
    """NaN where the estimator has no such figure."""
    return np.array([x["estimates"].get(method, {}).get(name) for x in summary["policies"]], float)


def _png(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return base64.b64encode(file.getvalue()).decode()
