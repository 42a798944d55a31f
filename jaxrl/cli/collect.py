"""`jaxrl collect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from jaxrl.cli.common import (
    ActionRepeat,
    AsJson,
    OnePolicy,
    Overwrite,
    Seed,
    Steps,
    Task,
    reporting,
)


def command(
    policy: OnePolicy,
    out: Annotated[Path, typer.Option(help="The log to write: .parquet, or RLlib's .json.")],
    episodes: Annotated[int, typer.Option(min=1, help="How many to log.")] = 100,
    task: Task = None,
    steps: Steps = 1000,
    action_repeat: ActionRepeat = None,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Act by the policy's mode, and do not sample.")
    ] = False,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Log episodes of a policy, with the probabilities of its actions."""
    from jaxrl.training import simulation

    settings = simulation.Settings(task, episodes, steps, action_repeat, deterministic, seed)
    with reporting(OSError, ValueError):
        summary = simulation.collect(policy, out, overwrite, settings, Console(stderr=True))
    if as_json:
        typer.echo(json.dumps(summary, indent=2))
    else:
        typer.echo(
            f"Wrote {summary['episodes']:,} episodes of {summary['task']} ({summary['rows']:,} "
            f"rows) to {out}\nTheir mean return is {summary['return']:.4g}. "
            f"Diverged episodes: {summary['diverged']}."
        )
