"""`jaxrl collect`, `jaxrl evaluate` and `jaxrl render`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from jaxrl import training
from jaxrl.cli import common
from jaxrl.cli.common import (
    AsJson,
    Deterministic,
    Gamma,
    Network,
    OnePolicy,
    Overwrite,
    Policies,
    Seed,
)

Task = Annotated[
    str | None,
    typer.Option(
        help="A task from `jaxrl list`, or file.py:factory.",
        show_default="the one saved with the policy",
    ),
]
Steps = Annotated[int, typer.Option(min=1, help="End an episode after this many steps at most.")]
ActionRepeat = Annotated[
    int | None,
    typer.Option(min=1, help="How many steps each action lasts.", show_default="as saved"),
]
Pixels = Annotated[int, typer.Option(min=1, help="In pixels.")]


def collect(
    policy: OnePolicy,
    out: Annotated[Path, typer.Option(help="The log to write: .parquet, or RLlib's .json.")],
    episodes: Annotated[int, typer.Option(min=1, help="How many to log.")] = 100,
    task: Task = None,
    network: Network = None,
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
    options = common.passed_on(locals())
    with common.reporting(*common.MISTAKES), common.progress_bar("Simulating") as progress:
        summary = training.collect(**options, progress=progress)
    text = "Wrote {episodes:,} episodes of {task} ({rows:,} rows) to {out}\n"
    text += "Their mean return is {return:.4g}. Diverged episodes: {diverged}."
    common.show("collect", summary, as_json, text.format_map(summary))


def evaluate(
    paths: Policies,
    episodes: Annotated[int, typer.Option(min=2, help="How many, for each figure.")] = 100,
    gamma: Gamma = 0.99,
    task: Task = None,
    network: Network = None,
    steps: Steps = 1000,
    action_repeat: ActionRepeat = None,
    deterministic: Deterministic = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Simulate policies: their returns, and the true values that `jaxrl ope` estimates."""
    options = common.passed_on(locals())
    with common.reporting(*common.MISTAKES), common.progress_bar("Simulating") as progress:
        summary = training.evaluate_saved(**options, progress=progress)
    if not as_json:
        figures = (Column(header, justify="right") for header in ("Return", "Value", "Diverged"))
        table = Table(Column("Policy", overflow="fold"), "Task", *figures, box=box.SIMPLE_HEAD)
        for row in summary["policies"]:
            means = (_mean(row[x], row[f"{x}_standard_error"]) for x in ("return", "value"))
            table.add_row(row["policy"], row["task"], *means, str(row["diverged"]))
        Console(highlight=False, markup=False, emoji=False).print(table)
    text = "Each is a mean over {episodes:,} episodes, ± its standard error. The return is that of "
    text += "the policy's mode.\nThe value is discounted by {gamma:g}, and that of its "
    text += "mode too." if deterministic else "samples."
    common.show("evaluate", summary, as_json, text.format_map(summary))


def render(
    policy: OnePolicy,
    out: Annotated[Path, typer.Option(help="The video to write: a .gif or .mp4 file.")],
    task: Task = None,
    network: Network = None,
    steps: Steps = 1000,
    action_repeat: ActionRepeat = None,
    seed: Seed = 0,
    camera: Annotated[
        str | None, typer.Option(help="A camera's name or number.", show_default="the main one")
    ] = None,
    width: Pixels = 320,
    height: Pixels = 240,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Film one episode of a policy's mode, for playback in real time."""
    options = common.passed_on(locals())
    if camera and camera.removeprefix("-").isdecimal():
        options["camera"] = int(camera)
    faults = *common.MISTAKES, RuntimeError
    with common.reporting(*faults), common.progress_bar("Rendering") as progress:
        summary = training.film(**options, progress=progress)
    text = "The return on {task} is {return:.1f} after {steps:,} steps"
    text += ", when the simulation diverged" * summary["diverged"]
    text += ".\nWrote {seconds:g} s of video to {out}"
    common.show("render", summary, as_json, text.format_map(summary))


def _mean(mean: float, error: float) -> str:
    """To the error's second digit."""
    places = min(max(1 - math.floor(math.log10(error)), 0), 6) if 0 < error < math.inf else 2
    return f"{mean:.{places}f} ± {error:.{places}f}"
