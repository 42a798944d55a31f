"""`jaxrl render`."""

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
    refuse_to_replace,
    reporting,
)


def command(
    policy: OnePolicy,
    out: Annotated[Path, typer.Option(help="The video to write: a .gif or .mp4 file.")],
    task: Task = None,
    steps: Steps = 1000,
    action_repeat: ActionRepeat = None,
    seed: Seed = 0,
    camera: Annotated[
        str | None, typer.Option(help="A camera's name or number.", show_default="the main one")
    ] = None,
    width: Annotated[int, typer.Option(min=1, help="In pixels.")] = 320,
    height: Annotated[int, typer.Option(min=1, help="In pixels.")] = 240,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Film one episode of a policy's mode, for playback in real time."""
    from jaxrl.training import filming

    view = int(camera) if camera and camera.removeprefix("-").isdecimal() else camera
    with reporting(OSError, ValueError, RuntimeError, ImportError):
        refuse_to_replace(out, overwrite)
        summary = filming.run(
            policy,
            out,
            overwrite,
            task,
            action_repeat,
            steps,
            seed,
            view,
            (width, height),
            Console(stderr=True),
        )
    if as_json:
        typer.echo(json.dumps(summary, indent=2))
    else:
        ending = ", when the simulation diverged" if summary["diverged"] else ""
        typer.echo(
            f"The return on {summary['task']} is {summary['return']:.1f} after "
            f"{summary['steps']:,} steps{ending}.\nWrote {summary['seconds']:g} s of video to {out}"
        )
