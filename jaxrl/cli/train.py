"""`jaxrl train`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from jaxrl.cli.common import AsJson, Overwrite, reporting
from jaxrl.training import overrides, settings

OPTIONS: dict[str, Any] = {
    "context_settings": {"ignore_unknown_options": True},
    "epilog": settings.flags(),
}


def command(
    out: Annotated[Path, typer.Option(help="The run's folder.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TASK [--SETTING VALUE]...",
            help="A task from `jaxrl list`, and settings that override its preset and --config.",
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A YAML file of settings.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run at --out, or start it if it is new.")
    ] = False,
    overwrite: Overwrite = False,
    checkpoint_seconds: Annotated[
        float, typer.Option(min=0, help="How often to save the run, besides at each evaluation.")
    ] = 60,
    as_json: AsJson = False,
) -> None:
    """Train a policy, as in: jaxrl train walker-walk --agent ppo --steps 2e7 --out runs/walker."""
    from jaxrl.training import run

    with reporting(OSError, ValueError, FloatingPointError, NotImplementedError):
        given = overrides.of_file(config.expanduser()) if config else {}
        given |= overrides.of_flags(arguments or [])
        out, console = out.expanduser(), Console(stderr=True)
        summary, signal = run.run(out, given, resume, overwrite, checkpoint_seconds, console)
    if signal:
        typer.echo(f"Saved at step {summary['steps']:,}. To go on, add --resume.", err=True)
        raise typer.Exit(128 + signal)
    if as_json:
        typer.echo(json.dumps({"command": "train"} | summary, indent=2))
    else:
        typer.echo(
            "Return {return:.1f} ± {return_standard_error:.1f} after {steps:,} steps and "
            "{seconds:.0f} s. The policy is at {policy}".format(**summary)
        )
        if "policies" in summary:
            typer.echo(f"It holds the policies {', '.join(summary['policies'])}.")
