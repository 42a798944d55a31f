"""Shows the summary in a terminal."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxrl.cli.ope import tables
from jaxrl.cli.ope.verdicts import UNTRUSTED


def show(summary: tables.Summary, console: Console) -> None:
    console.print(tables.introduction(summary))
    _table(tables.ranking(summary, summary["ranked_by"]), console)
    if len(summary["estimators"]) > 1:
        _table(tables.comparison(summary), console)
    if summary["scores"]:
        _table(tables.scores(summary), console)
    for title, lines in (
        ("Why not to trust", tables.warnings(summary)),
        ("Notes", summary["notes"]),
    ):
        listing = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
        for line in lines:
            listing.add_row("-", line)
        if listing.rows:
            console.print(f"\n{title}", style="bold")
            console.print(listing)
    console.print(f"\nWrote the report to {summary['report']}", soft_wrap=True)


def _table(table: tables.Table, console: Console) -> None:
    columns = (
        Column(header, justify="left" if header in tables.WORDS else "right", overflow="fold")
        for header in table.rows[0]
    )
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for row in table.rows:
        grid.add_row(*row.values(), style="yellow" if row.get("Verdict") == UNTRUSTED else None)
    console.print(f"\n{table.title}", style="bold")
    console.print(grid)
