"""The `jaxrl` command. Results go to standard output; progress and errors go to standard error."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _commands() -> None:
    """Simulate, train, log and evaluate off-policy, in JAX."""


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Folder for the policy, picture and summary.")] = Path(
        "runs/demo"
    ),
    steps: Annotated[int, typer.Option(min=1, help="Environment steps to train for.")] = 3_000_000,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seed for the whole run.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Train PPO on cartpole-swingup, then estimate several policies' values from logs."""
    from jaxrl.cli import demo_report, demo_run  # slow to import, and not needed for --help

    try:
        summary = demo_run.run(out, steps, seed, Console(stderr=True, highlight=False))
    except OSError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error
    if as_json:
        typer.echo(json.dumps(summary, indent=2))
    else:
        demo_report.show(summary, out, Console(highlight=False, markup=False))


def main() -> None:
    app(prog_name="jaxrl")
