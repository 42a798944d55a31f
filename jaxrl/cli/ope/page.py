"""The summary as one HTML file that needs nothing else. All text passes through `_tag`."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterable

from jaxrl.cli.ope import plots, tables
from jaxrl.cli.ope.verdicts import UNTRUSTED

_OPENING = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="jaxrl ope">
"""
_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Off-policy evaluation</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; max-width: 60rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; font-size: 1.25rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #d8dde3; }
.words { text-align: left; }
.untrusted { background: #fff3d6; }
img { max-width: 100%; margin-top: 1rem; }
</style>
"""


def render(summary: tables.Summary) -> str:
    chosen = summary["ranked_by"]
    parts = [
        _tag("h1", "Off-policy evaluation"),
        _tag("p", tables.introduction(summary)),
        _table(tables.ranking(summary, chosen)),
        _list("Notes", summary["notes"]),
        _tag("h2", "Estimates and their 95% intervals"),
        _image(plots.intervals(summary), "Each estimator's interval for each policy"),
        _list("Why not to trust", tables.warnings(summary)),
        _table(tables.scores(summary)) if summary["scores"] else "",
        _tag("h2", "How well the logs support each policy"),
        _image(plots.diagnostics(summary), "The diagnostics of each kind of estimator"),
        *(_table(tables.ranking(summary, x)) for x in summary["estimators"] if x != chosen),
    ]
    return _OPENING + _HEAD + "\n".join(parts) + "\n</html>\n"


def _tag(name: str, text: str, is_words: bool = False) -> str:
    attribute = ' class="words"' * is_words
    return f"<{name}{attribute}>{html.escape(text)}</{name}>"


def _table(table: tables.Table) -> str:
    def cells(name: str, row: dict[str, str]) -> str:
        attribute = ' class="untrusted"' * (row.get("Verdict") == UNTRUSTED)
        inside = "".join(_tag(name, text, header in tables.WORDS) for header, text in row.items())
        return f"<tr{attribute}>{inside}</tr>\n"

    head = cells("th", {header: header for header in table.rows[0]})
    body = "".join(cells("td", row) for row in table.rows)
    return f"{_tag('h2', table.title)}\n<table>\n{head}{body}</table>"


def _list(title: str, lines: Iterable[str]) -> str:
    items = "\n".join(_tag("li", line) for line in lines)
    return f"{_tag('h2', title)}\n<ul>\n{items}\n</ul>" if items else ""


def _image(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{html.escape(description)}" src="{source}">'
