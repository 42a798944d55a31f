"""`jaxrl demo`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from jaxrl.cli.common import AsJson, Overwrite, Seed, reporting


def command(
    out: Annotated[Path, typer.Option(help="Folder for the policy, picture and summary.")] = Path(
        "runs/demo"
    ),
    steps: Annotated[int, typer.Option(min=1, help="Environment steps to train for.")] = 3_000_000,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Train PPO on cartpole-swingup, then estimate several policies' values from logs."""
    from jaxrl.demo import report, run

    with reporting(OSError):
        summary = run(out, steps, seed, overwrite, Console(stderr=True, highlight=False))
    if as_json:
        typer.echo(json.dumps(summary, indent=2))
    else:
        report.show(summary, out, Console(highlight=False, markup=False))
