"""`jaxrl list`."""

from __future__ import annotations

import collections
import json

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from jaxrl._core.types import Json
from jaxrl.cli.common import AsJson, reporting

_ENGINES = ("native", "fused", "mjx")


def command(as_json: AsJson = False) -> None:
    """List the Control Suite's tasks, and the engines that run each."""
    from jaxrl.suite import ALL_TASKS, describe

    errors = Console(stderr=True)
    tasks = progress.track(
        ALL_TASKS, "Reading models", console=errors, transient=True, disable=not errors.is_terminal
    )
    with reporting(OSError):
        rows = [describe(domain, task) for domain, task in tasks]
    if as_json:
        typer.echo(json.dumps(rows, indent=2))
    else:
        _show(rows, Console(highlight=False, markup=False))


def _show(rows: list[dict[str, Json]], console: Console) -> None:
    sizes = (Column(header, justify="right") for header in ("Obs", "Actions", "Steps"))
    name = Column("Task", no_wrap=True)
    table = Table(name, *sizes, "Auto", "Engines", box=box.SIMPLE_HEAD, collapse_padding=True)
    refused = collections.defaultdict(list)
    for row in rows:
        table.add_row(
            row["task"],
            str(row["observations"]),
            str(row["actions"]),
            str(row["steps"] or "any"),
            row["auto"],
            " ".join(engine for engine in _ENGINES if engine not in row["refusals"]),
        )
        for reason in dict.fromkeys(row["refusals"].values()):
            engines = " and ".join(x for x, why in row["refusals"].items() if why == reason)
            refused[engines, reason].append(row["task"])
    console.print(table)
    console.print('Obs counts the numbers in an observation. Auto is engine="auto" on this host.')
    for (engines, reason), tasks in refused.items():
        console.print(f"\nNot on {engines}: {', '.join(tasks)}. {reason}")
