"""What the commands share. Each imports its work only when it runs, to keep `--help` fast."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

MISTAKES = OSError, ValueError, ImportError, TypeError
"""What wrong files, flags and factories raise."""

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seed for the whole run.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output at --out.")]
OnePolicy = Annotated[Path, typer.Argument(help="A saved policy's folder.")]
Policies = Annotated[
    list[Path], typer.Argument(metavar="POLICY...", help="Saved policies' folders.")
]
Network = Annotated[
    list[str] | None,
    typer.Option(help="The factory of a policy's own network, as in file.py:name. Repeatable."),
]
Gamma = Annotated[float, typer.Option(min=0, max=1, help="The discount of a value.")]
Deterministic = Annotated[
    bool, typer.Option("--deterministic", help="Value a policy's mode, and not its samples.")
]


def in_flags(message: object) -> str:
    """A message of the library, for the command line."""
    return re.sub(r"\b(overwrite|resume)=True\b", r"--\1", str(message))


@contextlib.contextmanager
def reporting(*kinds: type[Exception]) -> Iterator[None]:
    """Ends the command with the message of such an error, and no traceback."""
    try:
        yield
    except kinds as error:
        typer.echo(f"Error: {in_flags(error)}", err=True)
        raise typer.Exit(1) from error


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Gives a function of the share that is done. Only a terminal shows it."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=1)
        yield lambda share: bar.update(task, completed=share)


def show(command: str, summary: Mapping[str, object], as_json: bool, text: str) -> None:
    """Prints the summary, or else `text`."""
    whole = json.dumps({"command": command, **summary}, indent=2)
    typer.echo(whole if as_json else text)


def passed_on(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A command's parameters, for the function that does its work under the same names."""
    return {name: x for name, x in parameters.items() if name != "as_json"}
