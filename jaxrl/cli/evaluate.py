"""`jaxrl evaluate`."""

from __future__ import annotations

import json
import math
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxrl.cli.common import (
    ActionRepeat,
    AsJson,
    Deterministic,
    Gamma,
    Policies,
    Seed,
    Steps,
    Task,
    reporting,
)


def command(
    policies: Policies,
    episodes: Annotated[int, typer.Option(min=2, help="How many, for each figure.")] = 100,
    gamma: Gamma = 0.99,
    task: Task = None,
    steps: Steps = 1000,
    action_repeat: ActionRepeat = None,
    deterministic: Deterministic = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Simulate policies: their returns, and the true values that `jaxrl ope` estimates."""
    from jaxrl.training import simulation

    settings = simulation.Settings(task, episodes, steps, action_repeat, deterministic, seed)
    with reporting(OSError, ValueError):
        summary = simulation.evaluate(policies, gamma, settings, Console(stderr=True))
    if as_json:
        typer.echo(json.dumps(summary, indent=2))
    else:
        _show(summary, Console(highlight=False, markup=False, emoji=False))


def _show(summary: dict[str, Any], console: Console) -> None:
    figures = (Column(header, justify="right") for header in ("Return", "Value", "Diverged"))
    table = Table(Column("Policy", overflow="fold"), "Task", *figures, box=box.SIMPLE_HEAD)
    for row in summary["policies"]:
        means = (_mean(row[x], row[f"{x}_standard_error"]) for x in ("return", "value"))
        table.add_row(row["policy"], row["task"], *means, str(row["diverged"]))
    console.print(table)
    console.print(
        f"Each is a mean over {summary['episodes']:,} episodes, ± its standard error. The return "
        f"is that of the policy's mode. The value is discounted by {summary['gamma']:g}, and that "
        f"of its {'mode too' if summary['deterministic'] else 'samples'}."
    )


def _mean(mean: float, error: float) -> str:
    """To the error's second digit."""
    places = min(max(1 - math.floor(math.log10(error)), 0), 6) if 0 < error < math.inf else 2
    return f"{mean:.{places}f} ± {error:.{places}f}"
