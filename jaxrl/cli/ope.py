"""`jaxrl ope`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from jaxrl._core.types import Json
from jaxrl.cli.common import (
    MISTAKES,
    AsJson,
    Deterministic,
    Gamma,
    Network,
    Overwrite,
    Seed,
    reporting,
)
from jaxrl.cli.labels import Labels, parse


def command(
    logs: Annotated[str, typer.Argument(help="A file, a folder or a quoted glob of logs.")],
    policies: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="POLICY...",
            help="Saved policies' folders, uniform, or functions named as in file.py:name.",
        ),
    ] = None,
    target_column: Annotated[
        list[str] | None,
        typer.Option(help="A column of a candidate's probabilities of the actions. Repeatable."),
    ] = None,
    gamma: Gamma = 0.99,
    estimator: Annotated[
        list[str] | None,
        typer.Option(help="is, wis, dr, wdr, fqe or model. Repeatable.", show_default="all"),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(min=1, help="The steps that a value counts.", show_default="the longest"),
    ] = None,
    reward_range: Annotated[
        tuple[float, float] | None,
        typer.Option(help="The least and most that a step can earn.", show_default="from the logs"),
    ] = None,
    behavior: Annotated[
        list[str] | None, typer.Option(help="A policy that made the logs. Repeatable.")
    ] = None,
    network: Network = None,
    out: Annotated[Path, typer.Option(help="The HTML report to write.")] = Path("ope-report.html"),
    truth: Annotated[
        Path | None, typer.Option(help="What `jaxrl evaluate --json` printed, to score against.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(help="Where a column is, as in rewards=score or obs=x,v. Repeatable."),
    ] = None,
    labels: Labels = None,
    deterministic: Deterministic = False,
    updates: Annotated[
        int | None,
        typer.Option(min=1, help="Gradient steps for each network.", show_default="each model's"),
    ] = None,
    action_repeat: Annotated[
        int | None,
        typer.Option(min=1, help="How many steps a row lasts, if the logs do not say."),
    ] = None,
    action_units: Annotated[
        Literal["task", "policy"] | None,
        typer.Option(help="Whose units the logged actions are in, if the logs do not say."),
    ] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Rank policies from the logs of others, and say how far each estimate can be trusted."""
    from jaxrl._core import files
    from jaxrl.ope import LoggedTarget, compare

    parts = progress.SpinnerColumn(), "{task.description}", progress.BarColumn()
    console = Console(stderr=True)
    bar = progress.Progress(*parts, progress.TimeElapsedColumn(), console=console, transient=True)
    bar.disable = not console.is_terminal
    task = bar.add_task("Reading", total=None)
    with reporting(*MISTAKES):
        if out.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"The report's name must end in .html, unlike {out}.")
        with files.drafting(out, overwrite) as draft, bar:  # so a bad --out fails before the work
            comparison = compare(
                logs,
                [*(policies or ()), *map(LoggedTarget, target_column or ())],
                gamma,
                [x.strip().lower() for names in estimator or () for x in names.split(",")] or None,
                horizon=horizon,
                reward_range=reward_range,
                behavior=behavior,
                network=network,
                truth=truth,
                deterministic=deterministic,
                updates=updates,
                seed=seed,
                columns=dict(map(_parse_column, column or ())),
                labels=parse(labels),
                action_repeat=action_repeat,
                action_units=action_units,
                progress=lambda x, n, of: bar.update(task, description=x, completed=n, total=of),
            )
            comparison.write_report(draft.absolute())
    summary = {"command": "ope", **comparison.summary, "report": str(out)}
    if as_json:
        typer.echo(json.dumps(summary, indent=2, allow_nan=False))
    else:
        _show(summary, Console(highlight=False, markup=False, emoji=False))


def _parse_column(option: str) -> tuple[str, Json]:
    name, _, headers = (part.strip() for part in option.partition("="))
    if not name or not headers:
        raise ValueError(f"--column takes NAME=HEADER, as in rewards=score, and not {option!r}.")
    constants = {"true": True, "false": False, "none": None}
    return name, headers.split(",") if "," in headers else constants.get(headers.lower(), headers)


def _show(summary: Json, console: Console) -> None:
    from jaxrl.ope.comparison import tables

    console.print(summary["decision"], style="bold")
    console.print(f"\n{tables.introduction(summary)}")
    for title, rows in tables.overview(summary):
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for name in rows[0]:
            side: Literal["left", "right"] = "left" if name in tables.WORDS else "right"
            grid.add_column(name, justify=side, overflow="fold")
        for row in rows:
            grid.add_row(*row.values(), style="yellow" * (row.get("Verdict") == tables.UNTRUSTED))
        console.print(f"\n{title}", style="bold")
        console.print(grid)
    for title, lines in ("Why not to trust", tables.warnings(summary)), ("Notes", summary["notes"]):
        grid = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
        for line in lines:
            grid.add_row("-", line)
        if grid.rows:
            console.print(f"\n{title}", style="bold")
            console.print(grid)
    console.print(f"\nWrote the report to {summary['report']}", soft_wrap=True)
