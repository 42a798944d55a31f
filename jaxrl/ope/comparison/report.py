"""The HTML report. Its pictures name a policy by its number in the tables."""

import base64
import io
import math

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl._core.types import Json
from jaxrl.ope.comparison import tables
from jaxrl.ope.comparison.verdicts import LEAST_ESS, MOST_NOVELTY, UNTRUSTED

_BLUE, _AMBER = "#1f66b3", "#d98a00"


def render(summary: Json) -> str:
    loader = jinja2.PackageLoader("jaxrl.ope.comparison", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pictures = {"intervals": _intervals(summary), "diagnostics": _diagnostics(summary)}
    return pages.get_template("report.html").render(summary=summary, tables=tables, **pictures)


def _intervals(summary: Json) -> str:
    """A panel for each estimator, as one's wild estimates would flatten the others'."""
    figure, panels = _figure(len(summary["estimators"]), len(summary["policies"]))
    for axes, method in zip(panels, summary["estimators"], strict=True):
        places = _places(axes, summary)
        is_untrusted = _column(summary, method, "verdict") == UNTRUSTED
        names = "v_target", "v_target_low", "v_target_high"
        values, lows, highs = (_column(summary, method, x).astype(float) for x in names)
        axes.axvline(summary["v_behavior"], color="0.6", linestyle=":", label="the logs' value")
        for label, color in ("estimate", _BLUE), (UNTRUSTED, _AMBER):
            rows = is_untrusted == (label == UNTRUSTED)
            axes.hlines(places[rows], lows[rows], highs[rows], color=color)
            axes.plot(values[rows], places[rows], "o", color=color, label=label)
        if summary["scores"]:
            truths = [row["truth"] for row in summary["policies"]]
            axes.plot(truths, places, "|", color="black", markersize=14, label="truth")
        axes.set_title(tables.title(method), parse_math=False)
        axes.set_xlabel("value")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return _png(figure)


def _diagnostics(summary: Json) -> str | None:
    figures, weighted = summary["policies"][0]["estimates"], summary["with_weights"]
    shown = weighted[:1] + [k for k, x in figures.items() if x.keys() & {"novelty", "drift"}]
    if not shown:
        return None
    figure, panels = _figure(len(shown), len(summary["policies"]))
    for axes, method in zip(panels, shown, strict=True):
        if "drift" in figures[method]:
            for rank, own in enumerate((x["estimates"][method] for x in summary["policies"]), 1):
                values = np.array(own["values"], float).mean(axis=0)
                done = np.linspace(0, 100, len(values) + 1)[1:]
                axes.plot(done, values, "-" if own["converged"] else ":", label=f"#{rank}")
            axes.set(title="fitted Q: dotted if unsettled", xlabel="% of training", ylabel="value")
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
        elif "novelty" in figures[method]:
            novelty = 100 * _column(summary, method, "novelty").astype(float)
            axes.barh(_places(axes, summary), novelty, color=_BLUE)
            axes.axvline(100 * MOST_NOVELTY, color=_AMBER)
            axes.set(title="novelty: trust left of the line", xlabel="% of simulated time")
        else:
            sizes = _column(summary, method, "ess").astype(float)
            axes.barh(_places(axes, summary), sizes, color=_BLUE)
            axes.axvline(LEAST_ESS, color=_AMBER)
            axes.set(title="ESS: trust right of the line", xlabel="effective episodes")
            axes.set(xscale="log", xlim=(0.5, 2 * max(LEAST_ESS, summary["episodes"])))
    return _png(figure)


def _figure(count: int, policies: int) -> tuple[Figure, list[Axes]]:
    rows, columns = math.ceil(count / 3), min(count, 3)
    size = max(3.3 * columns, 6), rows * max(2.6, 1.2 + 0.22 * policies)
    figure = Figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _places(axes: Axes, summary: Json) -> np.ndarray:
    places = np.arange(len(summary["policies"])) + 1
    axes.set_yticks(places, [f"#{place}" for place in places])
    axes.set_ylim(len(places) + 0.6, 0.4)
    return places


def _column(summary: Json, method: str, name: str) -> np.ndarray:
    return np.array([row["estimates"][method][name] for row in summary["policies"]])


def _png(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return base64.b64encode(file.getvalue()).decode()
