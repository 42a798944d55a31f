"""What `jaxrl train` shows while it runs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

import typer
from rich import progress
from rich.console import Console

from jaxrl.cli import common
from jaxrl.training import Run

_QUIET_SECONDS = 10  # the longest that a log goes without a line, once the run is compiled
_LINE = "{steps:>13,} steps {seconds:6.0f} s   "


@contextlib.contextmanager
def showing(resume: bool) -> Iterator[Callable[[Run], None]]:
    """Gives a callback that prints each evaluation. Between those, a terminal has a bar."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    _, *columns = progress.Progress.get_default_columns()
    columns += [progress.TimeElapsedColumn(), progress.TextColumn("{task.description}")]
    bar = progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    )
    task, agent, latest, printed_at = bar.add_task("compiling", total=None), None, "", -math.inf

    def callback(run: Run) -> None:
        nonlocal agent, latest, printed_at
        if agent != run.settings["agent"]:  # a teacher's run comes before its student's
            if resume and not run.steps and not agent:
                console.print("There is no run to resume yet, so it starts.")
            agent, latest, printed_at = run.settings["agent"], "", -math.inf
            plan = "Training {agent} for {0:,} steps, with an action repeat of {action_repeat}."
            console.print(plan.format(run.total_steps, **run.settings))
            bar.reset(task, total=run.total_steps, completed=run.steps, description="compiling")
            return
        row, speed = run.history[-1], bar.tasks[0].speed
        latest = f", exploring for {row['episode_return']:.4g}" if row["episodes"] else latest
        status = (f"{speed:,.0f} steps/s" if speed else "training") + latest
        bar.update(task, completed=run.steps, description=status)
        if not math.isnan(row["eval_return"]):
            status = f"return {row['eval_return']:.1f}"
        elif console.is_terminal or row["seconds"] < printed_at + _QUIET_SECONDS:
            return
        console.print(_LINE.format_map(row) + status)
        printed_at = row["seconds"]

    try:
        with bar:
            if not console.is_terminal:
                console.print("Compiling.")
            yield callback
    except (KeyboardInterrupt, SystemExit) as stop:
        for note in getattr(stop, "__notes__", ()):
            typer.echo(common.in_flags(note), err=True)
        raise
